// Calls C, which calls back into Go, and allocates in between.
package main

/*
#include <stdlib.h>
extern int compare(void *, void *);
static inline void sort(int *v, int n) { qsort(v, n, sizeof *v, (int (*)(const void *, const void *))compare); }
static inline int draw(void) { int x = 0; for (int i = 0; i < 200; i++) x ^= rand(); return x; }
*/
import "C"
import "unsafe"

var kept [4096][]byte

//export compare
func compare(a, b unsafe.Pointer) C.int { return *(*C.int)(a)/2 - *(*C.int)(b)/2 }

func main() {
	for round := 0; round < 250; round++ {
		values := make([]C.int, 1000)
		for i := range values {
			values[i] = C.draw()
			kept[values[i]%4096] = make([]byte, values[i]%8192)
		}
		C.sort(&values[0], C.int(len(values)))
	}
}
