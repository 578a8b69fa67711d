/* What /proc shows of a running process: its state, its mappings and its memory. */
#pragma once

#include "base/vec.h"
#include "recorder/core/mapping.h"

/* Fields of /proc/PID/stat, by the numbers that proc(5) gives them. */
enum proc_stat_field {
	STAT_STATE = 3,
	STAT_PARENT = 4,
	STAT_USER_TIME = 14,
	STAT_SYSTEM_TIME = 15,
	STAT_START_TIME = 22,
	STAT_START_CODE = 26, /* and then its end */
	STAT_IGNORED = 33,
	STAT_CAUGHT = 34,
	STAT_CPU = 39,
	STAT_EXIT_CODE = 52,
};

/* Appends the numbers that name a folder's entries: tasks or descriptors. False without memory. */
bool proc_list(struct path folder_path, struct indices *out);
/* The same for the numbers in a file. */
bool proc_read_ids(struct path path, struct indices *out);
/* The same for the children of a thread, the youngest last. */
bool proc_children(uint32_t pid, uint32_t tid, struct indices *out);
/*
 * Reads a short file that is read often, as a string. `*fd` starts as -1, and keeps the file open
 * while descriptors are plentiful: there may be any number of threads.
 */
bool proc_reread(int *fd, pid_t pid, pid_t tid, const char *name, char *text, size_t size);
/* Reads the file of one thread, or with `tid` 0 of the process. From that field on, or "". */
const char *proc_stat(uint32_t pid, uint32_t tid, enum proc_stat_field field, struct buffer *text);
/* When it was forked, at the earliest, on the trace's clock. 0 if it has gone. */
uint64_t proc_start_time(uint32_t pid);
/* The text of /proc/TID/status, or none. */
struct buffer proc_status(pid_t tid);
/* What follows a label in such a text, or "". */
const char *proc_status_field(const struct buffer *status, const char *label);
/* The last number on that line, which for ids is that of the innermost namespace. */
bool proc_status_last(const struct buffer *status, const char *label, unsigned long *value);
/* 0 if there is no such thread. */
uint32_t proc_process_of(uint32_t tid);
/* The kernel's function in which a thread sleeps. "0" or empty if that is not told. */
struct path proc_wait_channel(uint32_t tid);
/* What a descriptor leads to: a path, or the like of "pipe:[4711]". Empty if it is closed. */
struct path proc_descriptor(uint32_t tid, uint32_t fd);
/* A copy of the descriptor, or -1. */
int proc_borrow_descriptor(pid_t pid, pid_t tid, int fd);

/*
 * Calls `visit` for each mapping that has this protection, until that is false. It asks one thread,
 * since a leader that has ended sees nothing. A process that is gone has none; 0 means ourselves.
 */
bool proc_each_mapping(uint32_t pid, uint32_t tid, unsigned protection,
		       bool (*visit)(void *context, const struct mapping *mapping), void *context);
/* The same for a copy of the file, which it changes. `mapping` has the time and the ids. */
bool proc_parse_mappings(char *text, struct mapping mapping, unsigned protection,
			 bool (*visit)(void *context, const struct mapping *mapping),
			 void *context);
/* The link to what is mapped there. */
struct path proc_map_file(uint32_t tid, struct range range);
/* For a file that is gone, which only root can open. Linux 6.11 tells anyone its build-id. */
struct cookie proc_build_id(uint32_t tid, uint64_t address);

/* A program's memory. Once it is open, unlike a pid, it can never come to mean another's. */
struct process_memory {
	uint32_t pid; /* 0 for our own */
	bool is_open, was_tried;
	int fd;
};

bool process_memory_open(struct process_memory *memory);
/* Opens it, unless that was tried. False unless all of it could be read. */
bool process_memory_read(struct process_memory *memory, uint64_t address, void *to, size_t size);
/* For good. */
void process_memory_close(struct process_memory *memory);
