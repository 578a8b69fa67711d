// A leaf with no frame, whose caller a walk by frame pointers would skip.
package main

import "time"

//go:noinline
func leaf(n int) int {
	for i := 0; i < 1000000; i++ {
		n = n*31 + i
	}
	return n
}

//go:noinline
func caller(n int) int { return leaf(n) + 1 }

func main() {
	n := 0
	for i := 0; i < 100 || time.Since(start) < 100*time.Millisecond; i++ {
		n = caller(n)
	}
	println(n)
}

var start = time.Now()
