// Goroutines that end one after another, of which every other names its request.
package main

import "runtime"

//go:noinline
func parse(request string) int { return len(request) }

//go:noinline
func lookup(table int, key string) string {
	runtime.Gosched()
	return key[:table]
}

//go:noinline
func handle(named bool, done chan bool) {
	if named {
		parse("GET /index")
		lookup(1, "named and more"[:5])
	} else {
		lookup(2, "nameless")
	}
	done <- true
}

func main() {
	done := make(chan bool)
	for request := 0; request < 200; request++ {
		go handle(request%2 == 0, done)
		<-done
	}
}
