// Links packages whose import paths end alike. The program is only listed, never run.
package main

import (
	secure "crypto/rand"
	"go/scanner"
	"math/rand"
	words "text/scanner"
)

var kept = []interface{}{secure.Int, rand.Int, rand.Perm, (*rand.Rand).Shuffle, (*scanner.Scanner).Scan, (*words.Scanner).Scan}

func main() { println(kept) }
