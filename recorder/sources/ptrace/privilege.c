#include "recorder/sources/ptrace/privilege.h"

#include <elf.h>
#include <sys/ptrace.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>

#include "recorder/sources/ptrace/proc.h"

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
