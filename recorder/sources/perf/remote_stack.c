#include "recorder/sources/perf/remote_stack.h"

#include <errno.h>
#include <fcntl.h>

#include "base/clock.h"
#include "recorder/process/peek.h"
#include "recorder/process/proc.h"

#define PIECE (4 * KIB)
#define PIECES 32
#define DWARF_RDI 5

/* Enough for the largest dump. */
#define TOUCHED_PIECES 16
#define FULL_COPY (60 * KIB)
#define MOST_HOLES_KNOWN 4096
#define MOST_THREADS_FILLED 256
/* In place of the address of a hole. */
#define ALL_AROUND 1

/*
 * In pieces, since the kernel gives each wholly or not at all, and the stack ends somewhere. Of
 * each it takes at most `each` bytes.
 */
static ssize_t copy_stack(uint32_t tid, uint64_t sp, size_t count, size_t each, void *to)
{
	struct iovec remote[PIECES];

	for (size_t i = 0; i < count; i++) {
		remote[i] = peek_part(sp, MIN(PIECE - sp % PIECE, each));
		sp += PIECE - sp % PIECE;
	}
	return peek_parts((pid_t)tid, remote, count, to);
}

/* The file has the number of the call and perhaps its arguments, and ends in these two. */
static bool parse_pointers(char *line, uint64_t *sp, uint64_t *pc)
{
	char *last = strrchr(line, ' '), *before;

	if (!last)
		return false;
	*last = '\0';
	before = strrchr(line, ' ');
	*pc = strtoull(last + 1, NULL, 16);
	*sp = before ? strtoull(before, NULL, 16) : 0;
	return *sp && *pc;
}

enum remote_stack_result remote_stack_locate(struct capture *capture, struct blocked_call *call)
{
	AUTO_CLOSE int fd =
		open(path_printf("/proc/%u/task/%u/syscall", capture->pid, capture->tid).text,
		     O_RDONLY | O_CLOEXEC);
	struct unwind_state *user = &capture->user;
	char line[256] = "", *arguments;
	uint64_t sp;

	if (fd < 0 || read(fd, line, sizeof(line) - 1) < 0)
		return errno == EPERM || errno == EACCES ? REMOTE_STACK_DENIED :
							   REMOTE_STACK_MISSED;
	if (!parse_pointers(line, &sp, &capture->ip))
		return REMOTE_STACK_MISSED;
	*call = (struct blocked_call){ .task = { .pid = capture->pid, .tid = capture->tid },
				       .number = strtol(line, &arguments, 10),
				       .is_32_bit = (sp | capture->ip) <= UINT32_MAX };
	for (size_t i = 0; call->number >= 0 && i < CALL_ARGUMENTS; i++)
		call->arguments[i] = strtoull(arguments, &arguments, 16);
	*user = (struct unwind_state){ .arch = arch_of_host(call->is_32_bit ? 4 : 8),
				       .stack_address = sp };
	if (!user->arch)
		return REMOTE_STACK_MISSED;
	unwind_state_set(user, user->arch->sp, sp);
	unwind_state_set(user, user->arch->pc, capture->ip);
#ifdef __x86_64__
	/* vfork keeps its return address there, as the child is about to use the stack. */
	if (!call->is_32_bit && call->number >= 0)
		unwind_state_set(user, DWARF_RDI, call->arguments[0]);
#endif
	return REMOTE_STACK_COPIED;
}

enum remote_stack_result remote_stack_copy(struct capture *capture, struct buffer *copy)
{
	uint8_t *room = buffer_room(copy, PIECES * PIECE);
	ssize_t size;

	if (!room)
		return REMOTE_STACK_MISSED;
	size = copy_stack(capture->tid, capture->user.stack_address, PIECES, PIECE, room);
	if (size < 0)
		return errno == EPERM || errno == EACCES ? REMOTE_STACK_DENIED :
							   REMOTE_STACK_MISSED;
	capture->user.stack = room;
	capture->user.stack_size = size;
	capture->has_stack = true;
	return REMOTE_STACK_COPIED;
}

/* The pages below are read from the top, so that a guard page ends it. */
static void fill_around(uint32_t tid, uint64_t sp)
{
	struct iovec below[PIECES];
	uint8_t ignored[PIECES];

	for (size_t i = 0; i < PIECES; i++)
		below[i] = peek_part(sp - i * PIECE, 1);
	peek_parts((pid_t)tid, below, PIECES, ignored);
	copy_stack(tid, sp, TOUCHED_PIECES, 1, ignored);
}

/* Where one thread has a hole, it will have more when it goes deeper, and so will its like. */
static void fill_ahead(const struct capture *capture, struct map *known)
{
	AUTO_VEC struct indices tids = {};
	struct blocked_call ignored;

	if (map_get(known, capture->tid, ALL_AROUND))
		return;
	map_put(known, capture->tid, ALL_AROUND, 1);
	fill_around(capture->tid, capture->user.stack_address);
	if (!proc_list(path_printf("/proc/%u/task", capture->pid), &tids) ||
	    tids.len > MOST_THREADS_FILLED)
		return;
	vec_each (tid, &tids) {
		struct capture other = { .pid = capture->pid, .tid = *tid };

		if (map_get(known, *tid, ALL_AROUND) ||
		    remote_stack_locate(&other, &ignored) != REMOTE_STACK_COPIED)
			continue;
		map_put(known, *tid, ALL_AROUND, 1);
		fill_around(*tid, other.user.stack_address);
	}
}

bool remote_stack_fill_holes(const struct capture *capture, struct map *known)
{
	uint64_t end = capture->user.stack_address + capture->user.stack_size;
	uint8_t ignored[TOUCHED_PIECES];
	uintptr_t filled_at = map_get(known, capture->tid, end);

	if (end % PIECE || filled_at)
		return capture->time < filled_at;
	if (known->len >= MOST_HOLES_KNOWN)
		map_free(known);
	filled_at =
		copy_stack(capture->tid, end, sizeof(ignored), 1, ignored) > 0 ? monotonic_ns() : 1;
	map_put(known, capture->tid, end, filled_at);
	if (capture->time < filled_at && capture->user.stack_size < FULL_COPY)
		fill_ahead(capture, known);
	return capture->time < filled_at;
}
