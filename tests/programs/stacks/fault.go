// It spends its time in a panic, whose return address is the very start of `load`.
package main

var sink int

//go:noinline
func load(pointer *int) int { return *pointer }

//go:noinline
func rescue() {
	for i := 0; i < 100000000; i++ {
		sink += i
	}
	recover()
}

func main() {
	defer rescue()
	load(nil)
}
