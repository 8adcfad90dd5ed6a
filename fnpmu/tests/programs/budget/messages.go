// Calls seldom 20 times, and passes 2,000 messages between two goroutines after each call.
package main

import (
	"bufio"
	"fmt"
	"os"
	"time"
)

var total int

//go:noinline
func seldom(round int) {
	total += round
}

func main() {
	fmt.Println("ready")
	bufio.NewReader(os.Stdin).ReadString('\n')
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
}
