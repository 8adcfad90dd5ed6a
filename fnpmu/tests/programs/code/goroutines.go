// Go functions that are analysed, never run.
package main

var sink int

//go:noinline
func leaf(x int) int { return x*3 + sink }

//go:noinline
func grows(x int) int { return leaf(x) + leaf(x+1) }

//go:noinline
func huge(x int) int {
	var buffer [100000]int
	buffer[x] = leaf(x)
	return buffer[sink]
}

//go:noinline
func recovers(x int) (result int) {
	defer func() { recover() }()
	panic(x)
}

//go:noinline
func chooses(x int) int {
	switch x {
	case 0:
		return leaf(1)
	case 1:
		return leaf(2) + 1
	case 2:
		return leaf(3) * 2
	case 3:
		return leaf(4) ^ 3
	case 4:
		return leaf(5) - 4
	case 5:
		return leaf(6) | 5
	case 6:
		return leaf(7) & 6
	case 7:
		return leaf(8) << 7
	case 8:
		return leaf(9) >> 8
	}
	return 0
}

func main() { sink = grows(sink) + huge(sink) + recovers(sink) + chooses(sink) }
