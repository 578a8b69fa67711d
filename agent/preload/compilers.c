/*
 * Asks node and .NET to list the code that they compile. Their documented ways would show in the
 * environment or the arguments, pass on to children that nobody records, and leave files. So the
 * request is made within the process, and the files that the runtime then opens have no names.
 */
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "agent/code_log.h"
#include "agent/preload/objects.h"

#define NODE_START "_ZN4node5StartEiPPc"
/* v8::V8::SetFlagsFromString(), with a length of either type. */
#define V8_SET_FLAGS "_ZN2v82V818SetFlagsFromStringEPKc"
#define V8_SET_FLAGS_WITH_INT V8_SET_FLAGS "i"
#define NOWHERE "tr-nowhere"

typedef int main_function(int argc, char **argv, char **environment);

static main_function *program_main;
static enum {
	ASKED_NOTHING,
	ASKED_NODE,
	ASKED_DOTNET,
	ANSWERED_DOTNET, /* it has opened its jitdump, and is reading its other settings */
} asked;

/* Only a jitdump lists precompiled methods. .NET 10 abandons it at the first block of stubs. */
static struct {
	char entry[40];
	char *copy; /* in the runtime's own environment, which is what managed code sees */
} dotnet_settings[] = {
	{ .entry = "DOTNET_PerfMapEnabled=2" },
	{ .entry = "DOTNET_PerfMapStubGranularity=2" },
};

/* To V8, an underscore is as good as a dash. */
static bool starts_with_option(const char *word, const char *option)
{
	while (*option && (*word == '_' ? '-' : *word) == *option)
		word++, option++;
	return !*option;
}

/* A word that follows an option may be its value. Any other is the script, with its own options. */
static bool node_has_option(char **argv, const char *option)
{
	for (const char *at = getenv("NODE_OPTIONS"); at && *at; at++)
		if (starts_with_option(at, option))
			return true;
	for (size_t i = 1; argv[0] && argv[i]; i++) {
		if (starts_with_option(argv[i], option))
			return true;
		if (*argv[i] != '-' && (*argv[i - 1] != '-' || strrchr(argv[i - 1], '=')))
			break;
	}
	return false;
}

static void set_v8_flags(const char *flags)
{
	void (*set)(const char *, int) =
		objects_symbol(V8_SET_FLAGS) ?: objects_symbol(V8_SET_FLAGS_WITH_INT);

	if (set)
		set(flags, (int)strlen(flags));
}

static void ask_node(char **argv)
{
	/* The user has asked; or there is no compiler; or flags must match those of a snapshot. */
	static const char *const obstacles[] = { "--perf-basic-prof", "--jitless",
						 "--lite-mode",	      "--build-s",
						 "--snapshot-blob",   "--experimental-sea-config" };

	for (size_t i = 0; i < ARRAY_SIZE(obstacles); i++)
		if (node_has_option(argv, obstacles[i]))
			return;
	asked = ASKED_NODE;
	set_v8_flags("--perf-basic-prof");
	/* Both that function and this flag are in node 12 and later. */
	if (objects_symbol(V8_SET_FLAGS))
		set_v8_flags("--interpreted-frames-native-stack");
	/* The first flag also starts V8's general log, in the working directory. */
	if (!node_has_option(argv, "--prof") && !node_has_option(argv, "--log"))
		set_v8_flags("--no-logfile-per-isolate --logfile=" NOWHERE);
}

static void ask_dotnet(void)
{
	for (char **entry = environ; *entry; entry++)
		if (starts_with(*entry, "DOTNET_PerfMapEnabled=") ||
		    starts_with(*entry, "COMPlus_PerfMapEnabled=") ||
		    starts_with(*entry, "DOTNET_PerfMapStubGranularity="))
			return;
	asked = ASKED_DOTNET;
	for (size_t i = 0; i < ARRAY_SIZE(dotnet_settings); i++)
		putenv(dotnet_settings[i].entry);
}

/* Managed code passes over an entry that has no name. */
static void hide_dotnet_settings(void)
{
	asked = ASKED_NOTHING;
	for (size_t i = 0; i < ARRAY_SIZE(dotnet_settings); i++) {
		char name[sizeof(dotnet_settings->entry)];

		stpcpy(name, dotnet_settings[i].entry);
		*strrchr(name, '=') = '\0';
		unsetenv(name);
		if (dotnet_settings[i].copy)
			*dotnet_settings[i].copy = '=';
	}
}

WRAPPER char *wrap_strdup(const char *text) __asm__("strdup");
WRAPPER char *wrap_strdup(const char *text)
{
	for (size_t i = 0; asked == ASKED_DOTNET && i < ARRAY_SIZE(dotnet_settings); i++)
		if (text == dotnet_settings[i].entry)
			return dotnet_settings[i].copy = NEXT(strdup)(text);
	return NEXT(strdup)(text);
}

/* Other programs that hold node, as Electron's do, may bring code caches that flags would void. */
static bool is_node(void)
{
	return objects_symbol(NODE_START) && program_is_node("/proc/self/exe");
}

/*
 * A file that takes no bytes. Given /dev/null or none, V8 would abort or write to standard output.
 */
static int open_nowhere(void)
{
	int file = (int)sys_result(sys(memfd_create, NOWHERE, MFD_CLOEXEC | MFD_ALLOW_SEALING));

	sys(fcntl, file, F_ADD_SEALS, F_SEAL_GROW);
	return file;
}

/* Under a limit on the size of files, the list could be the end of the program. */
static bool can_ask(void)
{
	struct rlimit limit = {};

	return sys(prlimit64, 0, RLIMIT_FSIZE, NULL, &limit) == 0 &&
	       limit.rlim_cur == RLIM_INFINITY && sys(close, open_nowhere()) == 0;
}

static int ask_and_run(int argc, char **argv, char **environment)
{
	int saved = errno;

	if (can_ask()) {
		if (is_node())
			ask_node(argv);
		else
			ask_dotnet();
	}
	errno = saved;
	return program_main(argc, argv, environment);
}

/* V8 can be called only when the constructors have run, and its flags are fixed soon after. */
WRAPPER int start_main(main_function *main, int argc, char **argv, void *init, void *fini,
		       void *loader_fini, void *stack_end) __asm__("__libc_start_main");
WRAPPER int start_main(main_function *main, int argc, char **argv, void *init, void *fini,
		       void *loader_fini, void *stack_end)
{
	static void *next;

	program_main = main;
	if (session_is_own() && (is_node() || objects_symbol(DOTNET_SYMBOL) ||
				 program_is_dotnet_host("/proc/self/exe")))
		main = ask_and_run;
	return ((__typeof__(start_main) *)objects_next(&next, "__libc_start_main"))(
		main, argc, argv, init, fini, loader_fini, stack_end);
}

static bool hand_over(int file, bool is_dump)
{
	struct sockaddr_un address = code_log_address(&session.invitation);
	int link = (int)sys(socket, AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK);
	struct code_log_message message;
	struct cmsghdr *rights = (struct cmsghdr *)message.control;
	bool is_sent;

	code_log_message_init(&message);
	message.note = (struct code_log_note){ .realtime_ns = sys_clock(CLOCK_REALTIME),
					       .is_dump = is_dump };
	*rights = (struct cmsghdr){ .cmsg_len = CMSG_LEN(sizeof(file)),
				    .cmsg_level = SOL_SOCKET,
				    .cmsg_type = SCM_RIGHTS };
	memcpy(CMSG_DATA(rights), &file, sizeof(file));
	/* Once the recorder has ended, anyone can take its address. */
	is_sent = sys(connect, link, &address, sizeof(address)) == 0 &&
		  code_log_peer(link).uid == geteuid() &&
		  sys(sendmsg, link, &message.header, MSG_NOSIGNAL) > 0;
	sys(close, link);
	return is_sent;
}

static int open_log(const char *path, bool is_dump)
{
	int file = (int)sys(memfd_create, path, MFD_CLOEXEC | MFD_ALLOW_SEALING);

	if (file >= 0 && !session_has_left() && hand_over(file, is_dump))
		return file;
	sys(close, file);
	return open_nowhere();
}

/* Whether it ends in that start, our pid, and that extension. */
static bool is_log(const char *path, const char *start, const char *extension)
{
	const char *name = path ? strrchr(path, '/') : NULL;
	uint64_t pid = 0;

	if (!name || !starts_with(++name, start))
		return false;
	for (name += strlen(start); *name >= '0' && *name <= '9'; name++)
		pid = pid * 10 + (*name - '0');
	return pid == session.pid && streq(name, extension);
}

/* The stream is line-buffered, so this is called as each piece of code is announced. */
static ssize_t write_dated(void *file, const char *text, size_t size)
{
	static bool is_within_line;
	char date[] = DATED_LINE "0123456789abcdef ";
	struct iovec parts[] = { { .iov_base = date, .iov_len = is_within_line ? 0 : strlen(date) },
				 { .iov_base = (char *)text, .iov_len = size } };
	uint64_t now = clock_ns(CLOCK_MONOTONIC);

	for (char *digit = date + strlen(date) - 1; --digit >= date + strlen(DATED_LINE); now >>= 4)
		*digit = "0123456789abcdef"[now & 15];
	is_within_line = size && text[size - 1] != '\n';
	sys(writev, file, parts, ARRAY_SIZE(parts));
	return (ssize_t)size;
}

static int close_dated(void *file)
{
	return (int)sys_result(sys(close, file));
}

/* V8 reuses addresses within milliseconds, and the file's own date could not tell which came when.
 */
static FILE *open_dated(int file, const char *mode)
{
	FILE *stream =
		fopencookie(pointer_to(file), mode,
			    (cookie_io_functions_t){ .write = write_dated, .close = close_dated });

	/* V8 looks whether it is a regular file. */
	if (stream)
		stream->_fileno = file;
	return stream;
}

static FILE *open_stream(__typeof__(fopen) *next, const char *path, const char *mode)
{
	if (asked != ASKED_NODE || !path || *mode == 'r')
		return next(path, mode);
	if (streq(path, NOWHERE))
		return fdopen(open_nowhere(), mode);
	return is_log(path, "perf-", ".map") ? open_dated(open_log(path, false), mode) :
					       next(path, mode);
}

static int open_file(__typeof__(open) *next, const char *path, int flags, mode_t mode)
{
	if (asked == ANSWERED_DOTNET && !(flags & O_CREAT) && sys(gettid) == session.pid)
		hide_dotnet_settings();
	if (asked < ASKED_DOTNET || !(flags & O_CREAT))
		return next(path, flags, mode);
	/* Before .NET 8, these two come with the jitdump. */
	if (is_log(path, "perf-", ".map") || is_log(path, "perfinfo-", ".map"))
		return open_nowhere();
	if (!is_log(path, "jit-", ".dump"))
		return next(path, flags, mode);
	asked = ANSWERED_DOTNET;
	return open_log(path, true);
}

/* The mode is passed in a register, so it does no harm to take one that was not given. */
#define WRAP_OPENING(suffix)                                                                       \
	WRAPPER FILE *wrap_fopen##suffix(const char *, const char *) __asm__("fopen" #suffix);     \
	WRAPPER FILE *wrap_fopen##suffix(const char *path, const char *mode)                       \
	{                                                                                          \
		return open_stream(NEXT(fopen##suffix), path, mode);                               \
	}                                                                                          \
	WRAPPER int wrap_open##suffix(const char *, int, mode_t) __asm__("open" #suffix);          \
	WRAPPER int wrap_open##suffix(const char *path, int flags, mode_t mode)                    \
	{                                                                                          \
		return open_file(NEXT(open##suffix), path, flags, mode);                           \
	}

WRAP_OPENING()
WRAP_OPENING(64)
