// Calls seldom 20 times, and passes 2,000 messages between two goroutines after each call.
// It prints the CPU time that this has taken, in nanoseconds.
package main

import (
	"bufio"
	"fmt"
	"os"
	"syscall"
	"time"
)

var total int

//go:noinline
func seldom(round int) {
	total += round
}

func cpuTime() int64 {
	var usage syscall.Rusage
	syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return usage.Utime.Nano() + usage.Stime.Nano()
}

func main() {
	fmt.Println("ready")
	bufio.NewReader(os.Stdin).ReadString('\n')
	before := cpuTime()
	asked, answered := make(chan int), make(chan int)
	go func() {
		for number := range asked {
			answered <- number
		}
	}()
	for round := 0; round < 20; round++ {
		seldom(round)
		for message := 0; message < 1000; message++ {
			asked <- message
			<-answered
		}
		time.Sleep(100 * time.Millisecond)
	}
	fmt.Println(cpuTime() - before)
}
