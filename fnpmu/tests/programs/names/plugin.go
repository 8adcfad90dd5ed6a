// A plugin, which has its own copy of the scheduler's code.
package main

//go:noinline
func Ask(turns chan int) { turns <- 0; <-turns }
