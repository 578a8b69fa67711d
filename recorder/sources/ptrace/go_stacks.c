#include "recorder/sources/ptrace/go_stacks.h"

#include <fcntl.h>

#include "dso/elf/go_table.h"

/* Where a thread names its goroutine differs by release, but is among so many words. */
#define THREAD_WORDS 40
/* A switch has pushed a return address and a frame pointer below what it saved. */
#define BELOW_SAVED_SP 16

/* The start of the runtime's `g`, which its assembly relies on and every release has kept. */
struct goroutine {
	struct range stack;
	uint64_t guards[2], panic, defer;
	uint64_t thread; /* its `m`, whose first word is the system stack's `g` */
	uint64_t saved_sp;
};

bool go_is_program_of(pid_t tid)
{
	AUTO_CLOSE int fd = open(path_printf("/proc/%d/exe", tid).text, O_RDONLY | O_CLOEXEC);
	AUTO(elf_file_close) struct elf_file file = {};
	struct error ignored;

	return fd >= 0 && elf_file_open(&file, fd, &ignored) && go_table_is_expected(&file);
}

static bool read_goroutine(pid_t tid, uint64_t address, struct goroutine *out)
{
	return address > UINT16_MAX && !(address % sizeof(address)) &&
	       peek(tid, address, out, sizeof(*out)) == sizeof(*out);
}

/* What is in use of the stack of one that the thread has switched from. */
static struct range left_stack(pid_t tid, uint64_t address, uint64_t thread)
{
	struct goroutine left;

	if (!read_goroutine(tid, address, &left) || left.thread != thread ||
	    !range_holds(left.stack, left.saved_sp))
		return (struct range){};
	return (struct range){ .start = left.saved_sp - BELOW_SAVED_SP, .end = left.stack.end };
}

struct go_stacks go_stacks_find(pid_t tid, const struct thread_registers *registers)
{
	uint64_t sp = registers->raw.rsp, address = 0, thread[THREAD_WORDS];
	struct go_stacks stacks = {};
	struct goroutine running;

	if (registers->word != sizeof(address) ||
	    !peek(tid, registers->raw.fs_base - sizeof(address), &address, sizeof(address)) ||
	    !read_goroutine(tid, address, &running) ||
	    peek(tid, running.thread, thread, sizeof(thread)) != sizeof(thread))
		return stacks;
	if (address != thread[0]) {
		/* This is not for the system stack, whose end the runtime only estimates. */
		if (range_holds(running.stack, sp))
			stacks.current = (struct range){ .start = sp, .end = running.stack.end };
		stacks.other = left_stack(tid, thread[0], running.thread);
		return stacks;
	}
	for (size_t i = 1; i < THREAD_WORDS && !stacks.other.end; i++)
		if (thread[i] != address)
			stacks.other = left_stack(tid, thread[i], running.thread);
	return stacks;
}
