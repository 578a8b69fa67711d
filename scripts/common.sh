# shellcheck shell=bash
# What the scripts share: the Debian and Ubuntu packages, and the build. Source it at the top of
# the tree.

build_packages() {
	echo build-essential autoconf automake libtool pkg-config libdw-dev libelf-dev libzstd-dev \
		libxxhash-dev libarchive-dev libiberty-dev zlib1g-dev liblzma-dev libdebuginfod-dev \
		libbpf-dev libdeflate-dev libmd-dev libtraceevent-dev libncurses-dev
}

# The libgcc for an architecture that goes with the distribution's own gcc, or else the newest.
cross_libgcc() {
	local versions
	versions=$(apt-cache depends gcc | sed -n 's/.*Depends: gcc-\([0-9]*\)$/\1/p')
	apt-cache search --names-only "^libgcc-${versions:-[0-9]+}-dev-$1-cross$" |
		cut -d' ' -f1 | sort -V | tail -n 1
}

test_packages() {
	echo check python3-pytest clang lld mold libc6-dbg dwz elfutils debuginfod xz-utils zstd \
		sqlite3 golang-go qemu-user llvm gdb systemtap-sdt-dev tmux redis-server redis-tools \
		sudo chromium chromium-driver python3-selenium python3-zstandard python3-xxhash
	echo ocaml-nox gdc gnat libc++-dev libc++abi-dev python3-numpy
	echo libjemalloc2 libtcmalloc-minimal4 libmimalloc-dev
	echo strace zsh bash-completion man-db mandoc python3-pytest-xdist nasm yasm postgresql
	command -v node >/dev/null || echo nodejs
	command -v npm >/dev/null || echo npm
	command -v perf >/dev/null || echo linux-perf
	command -v javac >/dev/null || echo default-jdk-headless
	command -v rustc >/dev/null || echo rustc
	if [[ $(dpkg --print-architecture) == amd64 ]]; then
		echo binutils-aarch64-linux-gnu runsc musl-tools bolt-16
		echo gcc-multilib g++-multilib libc6-dev-arm64-cross qemu-system-x86 busybox-static cpio
		echo {libc6-dev-{s390x,powerpc}-cross,binutils-{s390x,powerpc}-linux-gnu}
		cross_libgcc arm64
		cross_libgcc s390x
		cross_libgcc powerpc
	fi
}

lint_packages() {
	echo git clang-format clang-tidy black flake8 mypy shellcheck shfmt eslint node-typescript
}

as_root() {
	if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# Takes the names of functions that print packages, and prints those that are not installed.
missing_packages() {
	local list package
	for list; do
		for package in $("$list"); do
			[[ $(dpkg-query -W -f '${db:Status-Status} ' "$package" 2>/dev/null) =~ (^| )installed ]] ||
				echo "$package"
		done
	done
}

# Runs a command that may install PostgreSQL, whose package would make a cluster and start it.
without_postgres_cluster() {
	local setting=/etc/postgresql-common/createcluster.d/tr-install.conf status=0
	if [[ " $* " != *" postgresql "* ]]; then
		"$@"
		return
	fi
	as_root mkdir -p "${setting%/*}"
	echo 'create_main_cluster = false' | as_root tee "$setting" >/dev/null
	"$@" || status=$?
	as_root rm "$setting"
	return "$status"
}

# Takes the names of functions that print packages.
install_missing() {
	local missing
	if ! command -v apt-get >/dev/null; then
		echo "This is not Debian or Ubuntu, so nothing is installed." \
			"scripts/common.sh lists what is needed." >&2
		return
	fi
	[[ -n $(missing_packages "$@") ]] || return 0
	# The lists are read again after the update, since some names depend on what apt knows.
	as_root apt-get update -qq || echo "apt-get update failed; trying the lists at hand." >&2
	mapfile -t missing < <(missing_packages "$@")
	echo "Installing ${missing[*]}" >&2
	without_postgres_cluster as_root env DEBIAN_FRONTEND=noninteractive \
		apt-get install -qq -y --no-install-recommends "${missing[@]}"
}

# build DIRECTORY [CONFIGURE_OPTION]...
# It always configures, since packages may have been installed since the last time.
build() {
	local top=$PWD directory=$1
	shift
	[[ -x configure ]] || autoreconf --install
	mkdir -p "$directory"
	(cd "$directory" && "$top/configure" --quiet "$@")
	run_make "$directory" check-programs
}

# fetch_test_inputs DIRECTORY: what the tests need beside packages, unless it is there already.
fetch_test_inputs() {
	scripts/guest-kernel "$1"
	scripts/recent-go "$1"
	scripts/pythons "$1"
	scripts/runtimes "$1"
	[[ -d $1/consumers/node_modules/speedscope ]] ||
		npm install --silent --ignore-scripts --no-audit --prefix "$1/consumers" speedscope@1.25.0
}

# run_make DIRECTORY [TARGET]...
run_make() {
	make --no-print-directory -j"$(nproc)" -C "$@"
}
