/*
 * Decides whether the agent enters a program. That must be known before the exec: a loader that
 * cannot load it would complain, and one that does not try would leave the invitation in sight.
 */
#include <alloca.h>
#include <elf.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "agent/dynamic.h"
#include "agent/invitation.h"
#include "agent/system.h"

#define MOST_SEGMENTS 64
/* The kernel's limits on "#!". */
#define MOST_INTERPRETERS 5
#define LONGEST_LINE 256

/* Programs whose job is to start others, which may need the agent. A "node" may be a shim. */
static const char launchers[][8] = {
	"sh",	  "bash",    "dash",	"zsh",	   "ksh",  "fish",  "make", "gmake",
	"ninja",  "cmake",   "ctest",	"env",	   "nice", "nohup", "time", "xargs",
	"setsid", "timeout", "taskset", "flock",   "chrt", "uv",    "uvx",  "pixi",
	"ionice", "numactl", "stdbuf",	"setarch", "node", "nodejs"
};

struct program_file {
	struct memory_reader memory; /* by the addresses that it was linked at */
	int fd;
	Elf64_Ehdr header;
	struct {
		uint64_t address, offset, size;
	} loads[8];
	size_t load_count;
	/* The bytes that were read last, as most reads are small and close together. */
	uint64_t window_at, window_size;
	char window[1024];
};

static bool read_bytes(struct program_file *file, uint64_t offset, void *to, size_t size)
{
	if (offset < file->window_at || offset - file->window_at > file->window_size ||
	    size > file->window_size - (offset - file->window_at)) {
		long got = sys(pread64, file->fd, file->window, sizeof(file->window), offset);

		file->window_at = offset;
		file->window_size = MAX(got, 0);
		if (size > file->window_size)
			return false;
	}
	memcpy(to, file->window + (offset - file->window_at), size);
	return true;
}

static bool read_loaded(struct memory_reader *memory, uint64_t address, void *to, size_t size)
{
	struct program_file *file = (struct program_file *)memory;

	for (size_t i = 0; i < file->load_count; i++)
		if (address - file->loads[i].address < file->loads[i].size)
			return read_bytes(file,
					  address - file->loads[i].address + file->loads[i].offset,
					  to, size);
	return false;
}

/* Go makes its system calls itself, and so would start threads and programs unseen. */
static bool is_go_note(struct program_file *file, const Elf64_Phdr *segment)
{
	struct {
		Elf64_Nhdr head;
		char name[4];
	} note;

	for (uint64_t at = 0; at + sizeof(note) <= MIN(segment->p_filesz, sizeof(file->window)) &&
			      read_bytes(file, segment->p_offset + at, &note, sizeof(note));
	     at += sizeof(note.head) + roundup(note.head.n_namesz + UINT64_C(0), 4) +
		   roundup(note.head.n_descsz + UINT64_C(0), 4))
		if (memcmp(note.name, "Go", sizeof("Go")) == 0)
			return true;
	return false;
}

static bool is_our_loader(const struct invitation *invitation, struct program_file *file,
			  const Elf64_Phdr *segment)
{
	char path[128] = "";
	struct stat status = {};

	return segment->p_filesz < sizeof(path) &&
	       read_bytes(file, segment->p_offset, path, segment->p_filesz) &&
	       sys(newfstatat, AT_FDCWD, path, &status) == 0 &&
	       status.st_dev == invitation->fields[INVITATION_LOADER_DEVICE] &&
	       status.st_ino == invitation->fields[INVITATION_LOADER_INODE];
}

/* The address of its dynamic section; 0 unless it is a program that our loader starts. */
static uint64_t read_segments(const struct invitation *invitation, struct program_file *file)
{
	const Elf64_Ehdr *header = &file->header;
	bool has_our_loader = false;
	uint64_t dynamic = 0;
	Elf64_Phdr segment;

	if (header->e_ident[EI_CLASS] != ELFCLASS64 || header->e_phnum > MOST_SEGMENTS)
		return 0;
	for (size_t i = 0; i < header->e_phnum; i++) {
		if (!read_bytes(file, header->e_phoff + i * sizeof(segment), &segment,
				sizeof(segment)) ||
		    (segment.p_type == PT_NOTE && is_go_note(file, &segment)))
			return 0;
		if (segment.p_type == PT_INTERP)
			has_our_loader = is_our_loader(invitation, file, &segment);
		if (segment.p_type == PT_DYNAMIC)
			dynamic = segment.p_vaddr;
		if (segment.p_type == PT_LOAD && file->load_count < ARRAY_SIZE(file->loads)) {
			file->loads[file->load_count].address = segment.p_vaddr;
			file->loads[file->load_count].offset = segment.p_offset;
			file->loads[file->load_count++].size = segment.p_filesz;
		}
	}
	return has_our_loader ? dynamic : 0;
}

static bool is_launcher(const char *path)
{
	const char *slash = strrchr(path, '/');

	for (size_t i = 0; i < ARRAY_SIZE(launchers); i++)
		if (streq(slash ? slash + 1 : path, launchers[i]))
			return true;
	return false;
}

/* Whatever link it was started by. Distributions add a version to the name. */
bool program_is_node(const char *link)
{
	char path[LONGEST_LINE] = "";
	const char *name;

	sys(readlinkat, AT_FDCWD, link, path, sizeof(path) - 1);
	name = strrchr(path, '/') ?: "";
	return starts_with(name, "/nodejs") ||
	       (starts_with(name, "/node") && name[strlen("/node")] < 'a');
}

/* An application's own host has its settings beside it. */
bool program_is_dotnet_host(const char *link)
{
	static const char settings[] = ".runtimeconfig.json";
	char path[LONGEST_LINE + sizeof(settings)] = "";
	long len = sys(readlinkat, AT_FDCWD, link, path, LONGEST_LINE);

	if (len <= 0 || len == LONGEST_LINE)
		return false;
	if (streq(strrchr(path, '/') ?: "", "/dotnet"))
		return true;
	memcpy(path + len, settings, sizeof(settings));
	return sys(faccessat, AT_FDCWD, path, F_OK) == 0;
}

static enum program_verdict inspect_elf(const struct invitation *invitation,
					struct program_file *file, const char *path,
					struct program *program)
{
	uint64_t dynamic = read_segments(invitation, file);
	bool is_wanted = invitation->fields[INVITATION_IS_FOR_ALL] ||
			 invitation->fields[INVITATION_HEAP_RUN] || program->is_launcher ||
			 is_launcher(path);
	char name[sizeof(program->first_library)];
	struct dynamic_object object;

	if (!dynamic)
		return PROGRAM_FOREIGN;
	object = dynamic_open(&file->memory, 0, dynamic);
	if (dynamic_needed(&object, 0, name, sizeof(name)) &&
	    (starts_with(name, "libasan.so") || starts_with(name, "libtsan.so") ||
	     starts_with(name, "liblsan.so") || starts_with(name, "libclang_rt.")))
		memcpy(program->first_library, name, sizeof(name));
	for (size_t i = 0; !is_wanted && dynamic_needed(&object, i, name, sizeof(name)); i++)
		is_wanted = starts_with(name, "libpython3");
	is_wanted = is_wanted || object.symbols.find(&object.symbols, PYTHON_SYMBOL) ||
		    object.symbols.find(&object.symbols, DOTNET_SYMBOL) ||
		    program_is_node(own_descriptor_path(file->fd).text) ||
		    program_is_dotnet_host(own_descriptor_path(file->fd).text);
	return is_wanted ? PROGRAM_INVITED : PROGRAM_LEFT_ALONE;
}

/* A text with no "#!" is for the shell, if anything runs it. Empty for what is no text. */
static void find_interpreter(const struct program_file *file, char path[LONGEST_LINE])
{
	size_t size = MIN(file->window_size, LONGEST_LINE), at = 2, len = 0;
	const char *text = file->window;

	if (size < 2 || text[0] != '#' || text[1] != '!') {
		stpcpy(path, memchr(text, '\0', size) ? "" : "/bin/sh");
		return;
	}
	while (at < size && (text[at] == ' ' || text[at] == '\t'))
		at++;
	while (at < size && text[at] && text[at] != ' ' && text[at] != '\t' && text[at] != '\n')
		path[len++] = text[at++];
	path[len] = '\0';
}

static bool is_executable(int directory, const char *path, struct stat *status)
{
	return sys(newfstatat, directory, path, status, *path ? 0 : AT_EMPTY_PATH) == 0 &&
	       S_ISREG(status->st_mode) && (!*path || sys(faccessat, directory, path, X_OK) == 0);
}

static bool confers_privileges(int fd, const struct stat *status)
{
	return (status->st_mode & (S_ISUID | S_ISGID)) ||
	       sys(fgetxattr, fd, "security.capability") > 0;
}

/* With an empty path, `directory` is the file itself. */
static enum program_verdict inspect_file(const struct invitation *invitation, int directory,
					 const char *path, struct program *program)
{
	char interpreter[LONGEST_LINE];

	for (size_t i = 0; i < MOST_INTERPRETERS; i++, path = interpreter, directory = AT_FDCWD) {
		struct program_file file = { .memory.read = read_loaded, .fd = directory };
		enum program_verdict verdict = PROGRAM_FOREIGN;
		struct stat status = {};
		bool is_opened = *path, is_script = false;

		if (!is_executable(directory, path, &status))
			return PROGRAM_LEFT_ALONE;
		if (is_opened)
			file.fd = (int)sys(openat, directory, path, O_RDONLY | O_CLOEXEC);
		if (read_bytes(&file, 0, &file.header, sizeof(file.header)) &&
		    memcmp(file.header.e_ident, ELFMAG, SELFMAG) == 0) {
			if (!confers_privileges(file.fd, &status))
				verdict = inspect_elf(invitation, &file, path, program);
		} else if (file.window_size) {
			find_interpreter(&file, interpreter);
			is_script = *interpreter;
		}
		if (is_opened)
			sys(close, file.fd);
		if (!is_script)
			return verdict;
	}
	return PROGRAM_LEFT_ALONE;
}

static const char *search_path(void)
{
	for (char **entry = environ; entry && *entry; entry++)
		if (starts_with(*entry, "PATH="))
			return *entry + strlen("PATH=");
	return "/bin:/usr/bin";
}

static enum program_verdict inspect_in_path(const struct invitation *invitation, const char *name,
					    struct program *program)
{
	const char *list = search_path();
	size_t size = MIN(strlen(list), PATH_MAX) + strlen(name) + sizeof("/");
	char *path = strlen(name) <= NAME_MAX ? alloca(size) : NULL;
	struct stat status = {};

	for (size_t len; path; list += len + 1) {
		for (len = 0; list[len] && list[len] != ':'; len++)
			if (len < PATH_MAX)
				path[len] = list[len];
		if (len < PATH_MAX) {
			stpcpy(stpcpy(path + len, len ? "/" : ""), name);
			if (*name && is_executable(AT_FDCWD, path, &status))
				return inspect_file(invitation, AT_FDCWD, path, program);
		}
		if (!list[len])
			break;
	}
	return PROGRAM_LEFT_ALONE;
}

/* /proc numbers processes as the recorder does, if that can be reached through it. */
static bool has_pid_of_proc(void)
{
	char text[16] = "";
	long pid = 0, len = sys(readlinkat, AT_FDCWD, "/proc/self", text, sizeof(text));

	for (long i = 0; i < len; i++)
		pid = pid * 10 + (text[i] - '0');
	return pid == sys(getpid);
}

/*
 * The process may have changed its user, its root or its pid namespace. And under a limit on its
 * address space, what the agent maps could be what the program comes to lack; but that is when its
 * heap is of interest.
 */
static bool can_reach_recorder(const struct invitation *invitation)
{
	struct rlimit space = {};
	uid_t users[3] = {};
	gid_t groups[3] = {};

	sys(getresuid, &users[0], &users[1], &users[2]);
	sys(getresgid, &groups[0], &groups[1], &groups[2]);
	sys(prlimit64, 0, RLIMIT_AS, NULL, &space);
	return users[0] == users[1] && groups[0] == groups[1] &&
	       (space.rlim_cur == RLIM_INFINITY || invitation->fields[INVITATION_HEAP_RUN]) &&
	       has_pid_of_proc() && sys(faccessat, AT_FDCWD, invitation->library, R_OK) == 0 &&
	       sys(faccessat, AT_FDCWD, invitation_memory_path(invitation).text, W_OK) == 0;
}

struct program program_inspect(const struct invitation *invitation, struct execution execution)
{
	struct program program = { .preload = "", .is_launcher = execution.is_launcher };
	bool is_loader_watched = false;

	for (char *const *entry = execution.environment; entry && *entry; entry++) {
		if (starts_with(*entry, INVITATION_VARIABLE))
			return program;
		if (starts_with(*entry, PRELOAD_VARIABLE))
			program.preload = *entry + strlen(PRELOAD_VARIABLE);
		is_loader_watched |= starts_with(*entry, "LD_TRACE_LOADED_OBJECTS=") ||
				     starts_with(*entry, "LD_DEBUG=");
	}
	program.verdict =
		execution.searches && !strrchr(execution.path, '/') ?
			inspect_in_path(invitation, execution.path, &program) :
			inspect_file(invitation, execution.directory, execution.path, &program);
	if (program.verdict == PROGRAM_INVITED &&
	    (is_loader_watched || !can_reach_recorder(invitation)))
		program.verdict = PROGRAM_FOREIGN;
	if (program.verdict == PROGRAM_FOREIGN && !invitation->fields[INVITATION_IS_FOR_ALL])
		program.verdict = PROGRAM_LEFT_ALONE;
	return program;
}
