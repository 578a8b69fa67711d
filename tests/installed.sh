#!/bin/sh
# Uses an installed copy as its users would, and needs nothing of the source or the build.
# Usage: [DESTDIR=ROOT] installed.sh BINDIR LIBDIR DATADIR DOCDIR
set -eu

root=${DESTDIR-}
trtool=$root$1/trtool libdir=$root$2 datadir=$root$3 examples=$root$4/examples
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
export TR_CACHE_DIR="$work/cache" LD_LIBRARY_PATH="$libdir${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
export PKG_CONFIG_PATH="$libdir/pkgconfig" PKG_CONFIG_SYSROOT_DIR="$root"

# build SOURCE PROGRAM PACKAGE
build() {
	# shellcheck disable=SC2046,SC2086 # These are lists of words.
	${CC:-cc} ${CFLAGS-} "$1" -o "$2" $(pkg-config --cflags --libs "$3")
}

# expect PATTERN COMMAND...
expect() {
	pattern=$1
	shift
	"$@" >output
	grep -q -- "$pattern" output && return
	echo "installed.sh: '$*' did not print '$pattern', but:" >&2
	cat output >&2
	exit 1
}

cat >app.c <<'END'
#include <time.h>
#include <tr/mark.h>

static void burn(void)
{
	while (clock() < CLOCKS_PER_SEC / 5)
		for (volatile int i = 0; i < 1000000; i++)
			continue;
}

int main(void)
{
	static void (*volatile work)(void) = burn;

	work();
	tr_mark(app, done, "answer %d", 42);
	return 0;
}
END
build app.c app tr-mark
build "$examples/stacks.c" stacks tr
build "$examples/unfold.c" unfold tr

"$trtool" record -q -e cpu-clock -e app:done ./app
expect 'main;burn' "$trtool" report --format folded
expect 'burn (' ./stacks
expect 'app:done answer 42' ./stacks
if [ "$(uname -m)" = x86_64 ]; then
	TR_SAMPLER=agent "$trtool" record -q ./app 2>/dev/null
	expect '^agent;.*main;burn' "$trtool" report --format folded --sort sampler
fi
echo 'outer;inner 7' | ./unfold >written.dat
expect 'outer;inner 7$' "$trtool" report --format folded written.dat

for command in $("$trtool" --complete | sed 1d | cut -f1); do
	expect "^trtool-$command " cat "$datadir/man/man1/trtool-$command.1"
done
expect _trtool cat "$datadir/bash-completion/completions/trtool"
echo "The installed copy works."
