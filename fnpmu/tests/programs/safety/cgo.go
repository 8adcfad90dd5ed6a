// Go calls C on many goroutines.
package main

/*
__attribute__((noinline)) long in_c(long i) { return i * i; }
*/
import "C"

import (
	"bufio"
	"fmt"
	"os"
)

//go:noinline
func callsC(i int) int { return int(C.in_c(C.long(i))) + 1 }

func main() {
	fmt.Println("ready")
	bufio.NewReader(os.Stdin).ReadString('\n')
	results, sum := make(chan int), 0
	for i := 0; i < 200; i++ {
		go func(i int) { results <- callsC(i) }(i)
	}
	for i := 0; i < 200; i++ {
		sum += <-results
	}
	fmt.Println(sum)
}
