#include "recorder/sources/ptrace/exec.h"

#include <elf.h>
#include <sys/ptrace.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>

#include "base/cursor.h"
#include "recorder/process/invitation.h"

#define STACK_PIECE (16 * KIB)
#define STACK_ALIGNMENT 16
#define PRELOAD "LD_PRELOAD="

/* Of a line that starts with the real id. */
static unsigned long effective_id(const struct buffer *status, const char *label)
{
	const char *second = strchr(proc_status_field(status, label), '\t');

	return second ? strtoul(second, NULL, 10) : 0;
}

bool privilege_was_withheld(pid_t tid)
{
	struct path program = path_printf("/proc/%d/exe", tid);
	bool has_capabilities = getxattr(program.text, "security.capability", NULL, 0) > 0;
	AUTO(buffer_free) struct buffer status = {};
	struct statvfs mount;
	struct stat file;

	if (stat(program.text, &file) != 0 ||
	    (!(file.st_mode & (S_ISUID | S_ISGID)) && !has_capabilities))
		return false;
	status = proc_status(tid);
	/* Then it would have had none anyway. */
	if (*proc_status_field(&status, "NoNewPrivs") == '1' ||
	    (statvfs(program.text, &mount) == 0 && (mount.f_flag & ST_NOSUID)))
		return false;
	return ((file.st_mode & S_ISUID) && file.st_uid != effective_id(&status, "Uid")) ||
	       ((file.st_mode & S_ISGID) && file.st_gid != effective_id(&status, "Gid")) ||
	       (has_capabilities && !strtoull(proc_status_field(&status, "CapPrm"), NULL, 16));
}

/* The address of the path that exec was given, if that leads to the program itself; or 0. */
static uint64_t find_path(pid_t tid, unsigned word, uint64_t environment)
{
	uint64_t at = environment, entry[2];
	struct path path = { .text = "" };

	while (peek_pair(tid, at, word, entry) && entry[0])
		at += word;
	for (at += word; peek_pair(tid, at, word, entry) && entry[0] != AT_EXECFN;
	     at += (uint64_t)2 * word)
		if (entry[0] == AT_NULL)
			return 0;
	peek(tid, entry[1], path.text, sizeof(path.text) - 1);
	path = path_printf("/proc/%d/%s/%s", tid, *path.text == '/' ? "root" : "cwd", path.text);
	return path_is_same_file(path.text, path_printf("/proc/%d/exe", tid).text) ? entry[1] : 0;
}

/* For a script's interpreter, or a program that was given by a descriptor. */
static uint64_t push_path(pid_t tid, uint64_t sp)
{
	static const char path[16] = "/proc/self/exe";
	uint64_t at = sp - 2 * sizeof(path); /* clear of what the call pushes */

	return poke(tid, at, path, sizeof(path)) ? at : 0;
}

bool privilege_restore(pid_t tid, const struct thread_registers *registers)
{
	unsigned word = registers->word;
	struct unwind_state state = {};
	uint64_t sp, count = 0, environment, path;

	/* No instruction has run, so the stack holds the arguments and the environment as given. */
	registers_to_state(registers, &state);
	sp = state.registers.value[state.arch->sp];
	if (peek(tid, sp, &count, word) != word)
		return false;
	environment = sp + (count + 2) * word;
	path = find_path(tid, word, environment) ?: push_path(tid, sp);
	return path && registers_execute(tid, *registers, path, sp + word, environment) &&
	       ptrace(PTRACE_DETACH, tid, 0, 0) == 0;
}

/* A filter may kill for the agent's calls. Before Linux 5.9, filters are not counted. */
static bool has_gained_filter(pid_t pid)
{
	AUTO(buffer_free) struct buffer status = proc_status(pid);
	AUTO(buffer_free) struct buffer own = proc_status(getpid());
	unsigned long mode = 0, count = ULONG_MAX, own_count = 0;

	proc_status_last(&status, "Seccomp", &mode);
	proc_status_last(&status, "Seccomp_filters", &count);
	proc_status_last(&own, "Seccomp_filters", &own_count);
	return mode && count > own_count;
}

static bool has_other_pids(pid_t pid)
{
	struct path own = path_printf("/proc/self/ns/pid");
	struct path other = path_printf("/proc/%d/ns/pid", pid);
	char names[2][64] = {};

	return readlink(own.text, names[0], sizeof(names[0]) - 1) > 0 &&
	       (readlink(other.text, names[1], sizeof(names[1]) - 1) <= 0 ||
		!streq(names[0], names[1]));
}

/* All that exec has put there: argc, argv, envp and auxv, and above them their strings. */
struct first_stack {
	uint64_t sp;
	struct buffer copy;
	size_t environment_end, vectors_end; /* as offsets */
	const char *preload;
};

static void first_stack_free(struct first_stack *stack)
{
	buffer_free(&stack->copy);
}

static bool first_stack_read(struct first_stack *stack, pid_t pid)
{
	struct buffer *copy = &stack->copy;
	struct cursor in;
	uint64_t entry;

	for (size_t size = STACK_PIECE; size == STACK_PIECE; copy->len += size) {
		uint8_t *room = buffer_room(copy, STACK_PIECE);

		if (!room)
			return false;
		size = peek(pid, stack->sp + copy->len, room, STACK_PIECE);
	}
	copy->at[copy->len] = '\0';
	in = cursor_over(copy->at, copy->len);
	cursor_take(&in, (cursor_native_u64(&in) + 1) * sizeof(entry));
	while ((entry = cursor_native_u64(&in)))
		if (entry - stack->sp < copy->len &&
		    starts_with((char *)copy->at + (entry - stack->sp), PRELOAD))
			stack->preload = (char *)copy->at + (entry - stack->sp) + strlen(PRELOAD);
	stack->environment_end = copy->len - in.left - sizeof(entry);
	do {
		entry = cursor_native_u64(&in);
		cursor_native_u64(&in);
	} while (entry != AT_NULL);
	stack->vectors_end = copy->len - in.left;
	return !in.overran;
}

static void pad_stack(struct buffer *stack)
{
	static const char zeros[STACK_ALIGNMENT];

	buffer_bytes(stack, zeros, -stack->len % STACK_ALIGNMENT);
}

bool exec_invite_agent(pid_t pid, struct thread_registers registers,
		       const struct invitation *invitation)
{
	AUTO(first_stack_free) struct first_stack old = { .sp = registers.raw.rsp };
	AUTO(buffer_free) struct buffer entries = {};
	AUTO(buffer_free) struct buffer below = {};
	uint64_t added[2];

	if (registers.word != sizeof(*added) || has_gained_filter(pid) || has_other_pids(pid) ||
	    !first_stack_read(&old, pid) ||
	    !agent_invite_stopped(invitation, pid, old.preload, &entries))
		return false;
	pad_stack(&entries);
	if (entries.failed)
		return false;
	/* The old vectors stay whole, so that all is well if this should fail halfway. */
	added[0] = old.sp - entries.len;
	added[1] = added[0] + strlen((char *)entries.at) + 1;
	buffer_bytes(&below, old.copy.at, old.environment_end);
	buffer_bytes(&below, added, sizeof(added));
	buffer_bytes(&below, old.copy.at + old.environment_end,
		     old.vectors_end - old.environment_end);
	pad_stack(&below);
	buffer_bytes(&below, entries.at, entries.len);
	registers.raw.rsp -= below.len;
	return !below.failed && poke(pid, registers.raw.rsp, below.at, below.len) &&
	       registers_write(pid, &registers);
}
