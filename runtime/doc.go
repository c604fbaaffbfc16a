// Package runtime generates text from an anesplit bundle.
package runtime
