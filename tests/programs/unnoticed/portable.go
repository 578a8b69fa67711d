// portable MS: shows its environment, and works for about so long.
package main

import (
	"os"
	_ "os/user" // links it with libc
	"strconv"
)

//go:noinline
func work(ms int) (sum int) {
	for i := 0; i < ms*2000000; i++ {
		sum = sum*31 + i
	}
	return
}

func main() {
	for _, entry := range os.Environ() {
		os.Stdout.WriteString(entry + "\n")
	}
	ms, _ := strconv.Atoi(os.Args[1])
	work(ms)
}
