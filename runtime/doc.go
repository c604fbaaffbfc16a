// Package runtime generates text from an anesplit bundle.
//
// [Open] loads a bundle's chunks on a [Backend]: Core ML by default, which reaches the Neural
// Engine on macOS 15 and later, or the interpreter of package cpu, which runs anywhere.
// [Model.Chat] and [Model.Generate] stream tokens, and keep the K/V cache from one turn to the
// next. [Model.Feed] and [Model.Evaluate] give logits to callers with a loop of their own.
//
// Importing this package links no converter code and no interpreter.
package runtime
