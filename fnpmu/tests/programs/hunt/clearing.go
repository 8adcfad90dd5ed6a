// Nearly all its page faults are in the runtime, which clears memory for `refill`.
package main

import (
	"fmt"
	"syscall"
	"time"
)

//go:noinline
func refill(pages []byte) {
	for index := range pages {
		pages[index] = 0
	}
}

func main() {
	pages, _ := syscall.Mmap(-1, 0, 300*4096, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_PRIVATE|syscall.MAP_ANON)
	syscall.Madvise(pages, syscall.MADV_NOHUGEPAGE)
	fmt.Println("ready")
	for {
		refill(pages)
		syscall.Madvise(pages, syscall.MADV_DONTNEED)
		time.Sleep(5 * time.Millisecond)
	}
}
