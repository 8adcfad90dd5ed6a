// Build with methods.go for a program that also holds C.
package main

// __attribute__((noinline)) int from_c(int n) { return n + 1; }
import "C"

func init() { sink += int(C.from_c(1)) }
