package main

var sink [64]int

func inner(n int) { sink[n&63] += n }

func middle(n int) {
	inner(n)
	inner(sink[1])
}

// Its symbol is spelled like the cold part of a C function.
//
//go:noinline
func cold(n int) int {
	var local [40]int
	local[n%40] = n
	middle(n)
	return local[sink[2]%40]
}

func main() { println(cold(sink[0])) }
