// Each of 4 goroutines calls work 100 times. The marked line causes 3 page faults.
package main

import (
	"runtime"
	"sync"
	"syscall"
)

//go:noinline
func fault(pages []byte, count int) {
	for page := 0; page < count; page++ {
		pages[page*4096] = 1
		runtime.Gosched()
	}
}

//go:noinline
func work(pages []byte) { // [work]
	fault(pages, 1)
	fault(pages[4096:], 3)   // [from]
	fault(pages[4*4096:], 2) // [to]
}

func main() {
	var group sync.WaitGroup
	for routine := 0; routine < 4; routine++ {
		group.Add(1)
		go func() {
			defer group.Done()
			pages, _ := syscall.Mmap(-1, 0, 6*4096, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_PRIVATE|syscall.MAP_ANON)
			for round := 0; round < 100; round++ {
				work(pages)
				syscall.Madvise(pages, syscall.MADV_DONTNEED)
			}
		}()
	}
	group.Wait()
}
