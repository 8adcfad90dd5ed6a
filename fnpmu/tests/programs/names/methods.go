// Go names. With an argument N, main calls each function in its loop N times.
package main

import (
	"os"
	"strconv"
)

var sink int

type Server struct{ served int }

//go:noinline
func (s *Server) Handle(n int) { s.served += n }

//go:noinline
func cold(n int) { sink += n }

//go:noinline
func Double[T int | float64](value T) T { return value + value }

var indirect = Double[int]

func main() {
	times := 1
	if len(os.Args) > 1 {
		times, _ = strconv.Atoi(os.Args[1])
	}
	server := &Server{}
	for n := 0; n < times; n++ {
		server.Handle(n)
		cold(n)
		sink += indirect(n) + int(Double(1.5))
	}
}
