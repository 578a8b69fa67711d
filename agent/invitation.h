/*
 * The agent enters a program through two entries at the end of its environment, which it removes
 * before any other code runs. The recorder adds them for the command, and the agent for whatever
 * that executes in turn. This may be used after vfork and in a signal handler.
 */
#pragma once

#include "base/util.h"

#define INVITATION_VARIABLE "TR_AGENT="
#define PRELOAD_VARIABLE "LD_PRELOAD="

enum invitation_field {
	INVITATION_IS_FOR_ALL, /* else perf events sample all but Python */
	INVITATION_IS_IDLE,    /* it samples no CPU time, and asks runtimes for names */
	INVITATION_HEAP_RUN,   /* 0, or the number of the run whose allocations it samples too */
	INVITATION_RECORDER,   /* its pid, which has the shared memory open */
	INVITATION_FD,
	INVITATION_INODE,
	INVITATION_LOADER_DEVICE, /* of the loader that the agent was built for */
	INVITATION_LOADER_INODE,
	/* These two are of one exec, and 0 for a new child. */
	INVITATION_CPU_NS, /* how much of the thread's CPU time is accounted for */
	INVITATION_IS_ANNOUNCED,
	INVITATION_FIELDS,
};

struct invitation {
	uint64_t fields[INVITATION_FIELDS];
	const char *library;
};

struct memory_path {
	char text[64];
};

struct memory_path invitation_memory_path(const struct invitation *invitation);
/* For a descriptor of the calling thread. */
struct memory_path own_descriptor_path(int fd);
/* From what follows INVITATION_VARIABLE. */
void invitation_parse(struct invitation *invitation, const char *text);

enum program_verdict {
	PROGRAM_LEFT_ALONE, /* it cannot be executed, or is for perf events or another tr */
	PROGRAM_INVITED,
	PROGRAM_FOREIGN, /* the agent cannot enter it */
};

struct program {
	enum program_verdict verdict;
	bool is_launcher;
	const char *preload;	/* the user's own, or "" */
	char first_library[48]; /* a sanitizer's runtime, which must precede the agent; or "" */
};

/* What is about to be executed, as execveat() has it. */
struct execution {
	int directory;
	const char *path;
	bool searches; /* as execvp() does, in PATH */
	char *const *environment;
	bool is_launcher; /* whatever its name */
};

/* For an exec by the calling process, or by its child. */
struct program program_inspect(const struct invitation *invitation, struct execution execution);

/* What a .NET program defines that has the runtime linked in. */
#define DOTNET_SYMBOL "DotNetRuntimeInfo"
/* Whether the program at that link of /proc is called as node is, or is one that loads .NET. */
bool program_is_node(const char *link);
bool program_is_dotnet_host(const char *link);

/* How many bytes the following needs. */
size_t invitation_size(const struct invitation *invitation, const struct program *program,
		       char *const *environment);
/* Makes the environment of a program that is invited, in `room`. */
char **invitation_extend(const struct invitation *invitation, const struct program *program,
			 char *const *environment, void *room);
