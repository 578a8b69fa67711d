// Spins in a known chain of calls, in main and in a goroutine.
package main

var sink = 3

//go:noinline
func leaf(value int) int { return value * sink / (sink + 1) }

//go:noinline
func middle(value int) int { return leaf(value) + leaf(value+1) }

//go:noinline
func outer() (sum int) {
	for i := 0; i < 15000000; i++ {
		sum += middle(i)
	}
	return
}

func worker(done chan int) { done <- outer() }

func main() {
	done := make(chan int)
	go worker(done)
	outer()
	<-done
}
