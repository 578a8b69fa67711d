// Spends its time in C code that keeps no frame pointers, on the system stack.
package main

/*
#cgo CFLAGS: -O2 -fomit-frame-pointer
#include <time.h>

__attribute__((noinline)) static void leaf(void)
{
	for (int i = 0; i < 500000; i++)
		__asm__ volatile("xor %%ebp, %%ebp" : "+r"(i) : : "rbp");
}

__attribute__((noinline)) static void in_c(void)
{
	while (clock() < CLOCKS_PER_SEC)
		leaf();
}
*/
import "C"

//go:noinline
func outer() {
	C.in_c()
}

func main() {
	outer()
}
