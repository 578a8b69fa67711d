#include "reader/views/annotate/objdump.h"

#include <errno.h>
#include <inttypes.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "base/io.h"

#define MNEMONIC_WIDTH 6

/* What Debian calls the objdump for another machine's code. */
static const struct cross_objdump {
	const char *program, *package;
} x86_cross = { .program = "x86_64-linux-gnu-objdump", .package = "binutils-x86-64-linux-gnu" },
  arm_cross = { .program = "aarch64-linux-gnu-objdump", .package = "binutils-aarch64-linux-gnu" };

struct objdump_arch {
	uint16_t number;
	uint8_t class;
	const char *name; /* objdump's */
	const struct cross_objdump *cross;
};

static const struct objdump_arch arches[] = {
	{ .number = EM_X86_64, .class = ELFCLASS64, .name = "i386:x86-64", .cross = &x86_cross },
	{ .number = EM_X86_64, .class = ELFCLASS32, .name = "i386:x64-32", .cross = &x86_cross },
	{ .number = EM_386, .class = ELFCLASS32, .name = "i386", .cross = &x86_cross },
	{ .number = EM_AARCH64, .class = ELFCLASS64, .name = "aarch64", .cross = &arm_cross },
};

struct objdump_job {
	const struct objdump_arch *arch;
	enum asm_syntax syntax;
	struct range range;
	int code;
};

/* Gives an errno, or 0 and the child. */
static int start(const struct objdump_job *job, const char *program, int out, int errors,
		 pid_t *child)
{
	struct path vma = path_printf("--adjust-vma=0x%" PRIx64, job->range.start);
	bool is_intel = job->syntax == SYNTAX_INTEL && job->arch->number != EM_AARCH64;
	const char *argv[] = { program,	 "-Dzw",	  "-bbinary",
			       "-m",	 job->arch->name, "--no-show-raw-insn",
			       vma.text, "/dev/stdin",	  is_intel ? "-Mintel" : NULL,
			       NULL };
	posix_spawn_file_actions_t actions;
	int result = posix_spawn_file_actions_init(&actions);

	if (result)
		return result;
	result = posix_spawn_file_actions_adddup2(&actions, job->code, STDIN_FILENO);
	result = result ?: posix_spawn_file_actions_adddup2(&actions, out, STDOUT_FILENO);
	result = result ?: posix_spawn_file_actions_adddup2(&actions, errors, STDERR_FILENO);
	result = result ?: posix_spawnp(child, program, &actions, NULL, (char **)argv, environ);
	posix_spawn_file_actions_destroy(&actions);
	return result;
}

/* False with errno set if the program did not start, and with errno 0 if it failed. */
static bool run(const struct objdump_job *job, const char *program, struct buffer *text,
		struct error *err)
{
	AUTO_CLOSE int out = memfd_create("listing", MFD_CLOEXEC);
	AUTO_CLOSE int errors = memfd_create("errors", MFD_CLOEXEC);
	char complaint[200] = "";
	int status = 0;
	pid_t child;

	if (out < 0 || errors < 0 || (errno = start(job, program, out, errors, &child)))
		return fail_errno(err, "cannot run %s", program);
	while (waitpid(child, &status, 0) < 0 && errno == EINTR)
		;
	if (!status && read_file(path_of_fd(out).text, text) && strstr(buffer_text(text), ":\t"))
		return true;
	(void)!pread(errors, complaint, sizeof(complaint) - 1, 0);
	complaint[strcspn(complaint, "\n")] = '\0';
	error_set(err, "%s cannot decode %s code (%s)", program, job->arch->name,
		  *complaint ? complaint : "it gave no reason");
	text->len = 0;
	errno = 0;
	return false;
}

static bool run_any(const struct objdump_job *job, const char *chosen, struct buffer *text,
		    struct error *err)
{
	struct error first, ignored;
	bool is_missing;

	if (run(job, chosen ?: "objdump", text, &first))
		return true;
	if (text->failed)
		return fail_memory(err);
	is_missing = errno == ENOENT;
	if (chosen)
		return fail(err, "%s; --objdump must name a GNU objdump", first.text);
	if (run(job, job->arch->cross->program, text, &ignored))
		return true;
	if (is_missing)
		return fail(err, "objdump was not found; install binutils");
	return fail(err, "%s; install %s or binutils-multiarch", first.text,
		    job->arch->cross->package);
}

/* The last operand of a jump or a call, where that is a bare address. */
static uint64_t find_target(const char *text, const struct objdump_arch *arch)
{
	static const char *const x86[] = { "j", "call", "loop", "bnd ", "addr32 call", NULL };
	static const char *const arm[] = { "b ", "b.", "bl ", "cbz", "cbnz", "tbz", "tbnz", NULL };
	const char *const *branch = arch->number == EM_AARCH64 ? arm : x86;
	const char *operand = strstr(text, " 0x");
	uint64_t target;
	char *end;

	while (*branch && !starts_with(text, *branch))
		branch++;
	if (!*branch || !operand || strchr(text, '*') || strchr(text, '['))
		return 0;
	target = strtoull(operand, &end, 16);
	return !*end || *end == ' ' ? target : 0;
}

/* Some machines get tabs from objdump, and others runs of spaces. */
static const char *tidy(struct arena *arena, char *text)
{
	AUTO(buffer_free) struct buffer tidied = {};
	char *rest;

	for (char *word = strtok_r(text, " \t", &rest); word; word = strtok_r(NULL, " \t", &rest)) {
		while (tidied.len && tidied.len < MNEMONIC_WIDTH && !tidied.failed)
			buffer_printf(&tidied, " ");
		buffer_printf(&tidied, "%s%s", tidied.len ? " " : "", word);
	}
	return tidied.failed ? NULL : arena_string(arena, buffer_text(&tidied));
}

static bool parse(const struct objdump_job *job, char *text, struct disassembly *out)
{
	for (char *line, *rest; (line = strsep(&text, "\n"));) {
		struct decoded_instruction next = { .range = { .start = strtoull(line, &rest, 16),
							       .end = job->range.end } };
		struct range *last =
			out->instructions.len ? &vec_last(&out->instructions)->range : NULL;

		if (rest == line || !starts_with(rest, ":\t") ||
		    !range_holds(job->range, next.range.start) ||
		    (last && next.range.start <= last->start))
			continue;
		if (last)
			last->end = next.range.start;
		next.text = tidy(&out->arena, rest + strlen(":\t"));
		if (!next.text)
			return false;
		next.target = find_target(next.text, job->arch);
		if (!vec_push(&out->instructions, next))
			return false;
	}
	return true;
}

bool objdump_run(const struct objdump_options *options, const GElf_Ehdr *header, struct cursor code,
		 uint64_t address, struct disassembly *out, struct error *err)
{
	AUTO_CLOSE int fd = memfd_create("code", MFD_CLOEXEC);
	struct objdump_job job = { .syntax = options->syntax,
				   .range = range_of(address, code.left),
				   .code = fd };
	AUTO(buffer_free) struct buffer text = {};

	for (size_t i = 0; i < ARRAY_SIZE(arches); i++)
		if (arches[i].number == header->e_machine &&
		    arches[i].class == header->e_ident[EI_CLASS])
			job.arch = &arches[i];
	if (!job.arch)
		return fail(err, "only x86 and aarch64 code is disassembled");
	if (fd < 0 || !write_all(fd, code.at, code.left))
		return fail_errno(err, "cannot hand the code to objdump");
	return run_any(&job, options->program, &text, err) &&
	       (parse(&job, (char *)text.at, out) || fail_memory(err));
}

void disassembly_free(struct disassembly *disassembly)
{
	vec_free(&disassembly->instructions);
	arena_free(&disassembly->arena);
}
