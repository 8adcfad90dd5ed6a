// Takes turns on one thread with a plugin's function. Every page fault is caused while that
// function, or `askItself`, is blocked.
package main

import (
	"fmt"
	"os"
	"plugin"
	"runtime"
	"syscall"
)

const calls, pages = 50, 20

func must(err error) {
	if err != nil {
		panic(err)
	}
}

//go:noinline
func askItself(turns chan int) { turns <- 0; <-turns }

//go:noinline
func answer(turns chan int, memory []byte) {
	<-turns
	for page := 0; page < pages; page++ {
		memory[page*os.Getpagesize()] = 1
	}
	must(syscall.Madvise(memory, syscall.MADV_DONTNEED))
	turns <- 0
}

func main() {
	runtime.GOMAXPROCS(1)
	loaded, err := plugin.Open(os.Args[1])
	must(err)
	ask, err := loaded.Lookup("Ask")
	must(err)
	memory, err := syscall.Mmap(-1, 0, pages*os.Getpagesize(), syscall.PROT_WRITE, syscall.MAP_PRIVATE|syscall.MAP_ANON)
	must(err)
	fmt.Println("ready")
	fmt.Scanln()

	turns, done := make(chan int), make(chan int)
	go func() {
		for call := 0; call < 2*calls; call++ {
			answer(turns, memory)
		}
		done <- 0
	}()
	for call := 0; call < calls; call++ {
		ask.(func(chan int))(turns)
		askItself(turns)
	}
	<-done
}
