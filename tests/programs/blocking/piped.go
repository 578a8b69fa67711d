// It blocks in a read from its standard input.
package main

import (
	"bufio"
	"os"
)

//go:noinline
func request() {
	bufio.NewReader(os.Stdin).ReadString('\n')
}

func main() {
	request()
}
