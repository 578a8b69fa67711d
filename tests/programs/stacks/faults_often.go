// It faults again and again, and clears large frames at a depth that no small copy holds.
package main

var sink int

//go:noinline
func fault() {
	defer func() { recover() }()
	var pointer *int
	sink = *pointer
}

//go:noinline
func clears(levels int) int {
	var room [100]int
	room[levels] = levels
	if levels == 0 {
		return 0
	}
	return clears(levels-1) + room[sink%100]
}

func main() {
	for i := 0; i < 100000; i++ {
		fault()
		clears(20)
	}
}
