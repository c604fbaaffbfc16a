// Package split converts a checkpoint into a bundle: Core ML packages that each
// hold a run of the model's layers, and the tables that the host needs beside them.
//
// [Plan] gives a bundle's layout from the checkpoint's headers alone. [Convert]
// streams the weights into that layout a block of rows at a time, so that its
// memory does not grow with the model.
package split
