// Spends its time off the goroutine's stack: in the runtime, in C, and in growing the stack.
package main

// static __attribute__((noinline)) void in_c(void) {
// 	for (long i = 0; i < 100000000; i++)
// 		__asm__ volatile("" : "+r"(i));
// }
import "C"

import "runtime"

//go:noinline
func traces() {
	var callers [16]uintptr
	for i := 0; i < 200000; i++ {
		runtime.Callers(0, callers[:])
	}
}

//go:noinline
func callsC() { C.in_c() }

//go:noinline
func grows(depth int) int {
	var room [64]int
	room[depth%64] = depth
	if depth > 0 {
		return grows(depth-1) + room[1]
	}
	return 0
}

func grower(done chan int) { done <- grows(60) }

func main() {
	traces()
	callsC()
	done := make(chan int)
	for i := 0; i < 4000; i++ {
		go grower(done)
		<-done
	}
}
