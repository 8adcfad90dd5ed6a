// A C function inside a Go program.
package main

// __attribute__((noinline)) int c_leaf(int x) { return x * 3; }
import "C"

func main() { C.c_leaf(1) }
