// Runs the scene that its argument names, and prints what it computed.
package main

import (
	"bufio"
	"fmt"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

const page = 4096

func mapPages(count int) []byte {
	pages, err := syscall.Mmap(-1, 0, count*page, syscall.PROT_READ|syscall.PROT_WRITE,
		syscall.MAP_PRIVATE|syscall.MAP_ANON)
	if err != nil {
		panic(err)
	}
	syscall.Madvise(pages, syscall.MADV_NOHUGEPAGE)
	return pages
}

// Causes one fault for each page.
func fault(pages []byte) {
	for at := 0; at < len(pages); at += page {
		pages[at] = 1
	}
	syscall.Madvise(pages, syscall.MADV_DONTNEED)
}

func inParallel(count int, work func(int) int) (sum int64) {
	var group sync.WaitGroup
	for i := 0; i < count; i++ {
		group.Add(1)
		go func(i int) {
			defer group.Done()
			atomic.AddInt64(&sum, int64(work(i)))
		}(i)
	}
	group.Wait()
	return sum
}

//go:noinline
func descend(levels int) int {
	var frame [128]int
	frame[levels%128] = levels
	if levels > 1 {
		frame[0] += descend(levels - 1)
	}
	return frame[0] + frame[levels%128]
}

var migrations, turns int64

// Causes 40 faults, and waits half-way.
//
//go:noinline
func waits(pages []byte, wait func()) int {
	thread := syscall.Gettid()
	fault(pages)
	wait()
	fault(pages)
	if syscall.Gettid() != thread {
		atomic.AddInt64(&migrations, 1)
	}
	return 1
}

// Calls `waits` while other goroutines fault, each time that they get to run.
func amidNoise(callers, calls int, wait func(int)) int64 {
	var done int32
	defer atomic.StoreInt32(&done, 1)
	for i := 0; i < 2; i++ {
		go func() {
			for pages := mapPages(50); atomic.LoadInt32(&done) == 0; runtime.Gosched() {
				fault(pages)
				atomic.AddInt64(&turns, 1)
			}
		}()
	}
	return inParallel(callers, func(int) (sum int) {
		pages := mapPages(20)
		for i := 0; i < calls; i++ {
			sum += waits(pages, func() { wait(i) })
		}
		return sum
	})
}

func block(i int) {
	switch i % 4 {
	case 0:
		runtime.Gosched()
	case 1:
		time.Sleep(50 * time.Microsecond)
	case 2:
		syscall.Nanosleep(&syscall.Timespec{Nsec: 100000}, nil)
	case 3:
		reply := make(chan int)
		go func() { reply <- i }()
		<-reply
	}
}

// With one processor, only a signal gets another goroutine past this loop.
func spin(int) {
	for seen := atomic.LoadInt64(&turns); atomic.LoadInt64(&turns) == seen; {
	}
}

//go:noinline
func thrower(i int) int {
	if i%4 == 0 {
		panic(i)
	}
	return i * i
}

//go:noinline
func middle(i int) int { return thrower(i) + 1 }

//go:noinline
func catcher(i int) (result int) {
	defer func() {
		if recover() != nil {
			result = -1
		}
	}()
	return middle(i)
}

func main() {
	fmt.Println("ready")
	bufio.NewReader(os.Stdin).ReadString('\n')
	runtime.GOMAXPROCS(4)
	switch os.Args[1] {
	case "grow":
		fmt.Println(inParallel(20, func(int) int { return descend(100) }))
	case "block":
		fmt.Println(amidNoise(8, 100, block))
		if migrations == 0 {
			panic("no call has changed threads")
		}
	case "preempt":
		runtime.GOMAXPROCS(1)
		fmt.Println(amidNoise(2, 15, spin))
	case "panic":
		fmt.Println(inParallel(200, catcher))
	}
}
