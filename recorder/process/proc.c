#include "recorder/process/proc.h"

#include <ctype.h>
#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>

#define OF_THREAD O_EXCL /* PIDFD_THREAD, since Linux 6.9 */

static struct path proc_path(uint32_t pid, const char *name)
{
	return pid ? path_printf("/proc/%u/%s", pid, name) : path_printf("/proc/self/%s", name);
}

bool proc_list(struct path folder_path, struct indices *out)
{
	DIR *folder = opendir(folder_path.text);
	bool done = true;

	if (!folder)
		return true;
	for (struct dirent *entry; done && (entry = readdir(folder));)
		done = !isdigit(*entry->d_name) || vec_push(out, strtoul(entry->d_name, NULL, 10));
	closedir(folder);
	return done;
}

bool proc_read_ids(struct path path, struct indices *out)
{
	AUTO(buffer_free) struct buffer text = {};

	if (!read_file(path.text, &text))
		return true;
	for (char *at = (char *)buffer_text(&text), *end;; at = end) {
		uint32_t id = strtoul(at, &end, 10);

		if (end == at)
			return true;
		if (id && !vec_push(out, id))
			return false;
	}
}

bool proc_children(uint32_t pid, uint32_t tid, struct indices *out)
{
	return proc_read_ids(path_printf("/proc/%u/task/%u/children", pid, tid), out);
}

bool proc_reread(int *fd, pid_t pid, pid_t tid, const char *name, char *text, size_t size)
{
	bool is_kept = *fd >= 0;
	ssize_t len;

	if (!is_kept) {
		*fd = open(path_printf("/proc/%d/task/%d/%s", pid, tid, name).text,
			   O_RDONLY | O_CLOEXEC);
		/* The lowest free number is given out, so the upper half stays free. */
		is_kept = *fd < getdtablesize() / 2;
	}
	len = pread(*fd, text, size - 1, 0);
	text[MAX(len, 0)] = '\0';
	if (!is_kept)
		close_fd(fd);
	return len > 0;
}

const char *proc_stat(uint32_t pid, uint32_t tid, enum proc_stat_field field, struct buffer *text)
{
	struct path path = tid ? path_printf("/proc/%u/task/%u/stat", pid, tid) :
				 path_printf("/proc/%u/stat", pid);
	/* The second field is the name, which may hold anything. */
	const char *at = read_file(path.text, text) ? strrchr(buffer_text(text), ')') : NULL;

	for (unsigned number = 2; at && number < field; number++)
		at = strchr(at + 1, ' ');
	return at ? at + 1 : "";
}

uint64_t proc_start_time(uint32_t pid)
{
	AUTO(buffer_free) struct buffer text = {};
	/* /proc goes by our CLOCK_BOOTTIME, which a time namespace may have set either way. */
	uint64_t now = monotonic_ns(), lead = clock_ns(CLOCK_BOOTTIME) - now;
	uint64_t tick = NS_PER_SECOND / sysconf(_SC_CLK_TCK);
	const char *ticks = proc_stat(pid, 0, STAT_START_TIME, &text);

	return *ticks ? MAX((int64_t)(strtoull(ticks, NULL, 10) * tick - lead), 1) : 0;
}

struct buffer proc_status(pid_t tid)
{
	struct buffer status = {};

	read_file(path_printf("/proc/%d/status", tid).text, &status);
	return status;
}

const char *proc_status_field(const struct buffer *status, const char *label)
{
	char start[64];
	int len = snprintf(start, sizeof(start), "\n%s:\t", label);
	const char *line = strstr(buffer_text(status), start);

	return line ? line + len : "";
}

bool proc_status_last(const struct buffer *status, const char *label, unsigned long *value)
{
	const char *field = proc_status_field(status, label);
	const char *last = memrchr(field, '\t', strcspn(field, "\n"));

	if (*field)
		*value = strtoul(last ?: field, NULL, 10);
	return *field;
}

uint32_t proc_process_of(uint32_t tid)
{
	AUTO(buffer_free) struct buffer status = proc_status((pid_t)tid);

	return strtoul(proc_status_field(&status, "Tgid"), NULL, 10);
}

struct path proc_wait_channel(uint32_t tid)
{
	AUTO_CLOSE int fd = open(proc_path(tid, "wchan").text, O_RDONLY | O_CLOEXEC);
	struct path name;
	ssize_t len = read(fd, name.text, sizeof(name.text) - 1);

	name.text[MAX(len, 0)] = '\0';
	/* The compiler adds to the names of functions that it has changed. */
	*strchrnul(name.text, '.') = '\0';
	return name;
}

struct path proc_descriptor(uint32_t tid, uint32_t fd)
{
	struct path link;
	ssize_t len = readlink(path_printf("/proc/%u/fd/%u", tid, fd).text, link.text,
			       sizeof(link.text) - 1);

	link.text[MAX(len, 0)] = '\0';
	return link;
}

int proc_borrow_descriptor(pid_t pid, pid_t tid, int fd)
{
	AUTO_CLOSE int task = (int)syscall(SYS_pidfd_open, tid, OF_THREAD);

	if (task < 0)
		task = (int)syscall(SYS_pidfd_open, pid, 0);
	return task < 0 ? -1 : (int)syscall(SYS_pidfd_getfd, task, fd, 0);
}

/* Parses a line of /proc/PID/maps. The name points into it. */
static bool parse_line(char *line, struct mapping *mapping)
{
	uint64_t major;
	char *at;

	mapping->range.start = strtoull(line, &at, 16);
	if (*at != '-')
		return false;
	mapping->range.end = strtoull(at + 1, &at, 16);
	if (strlen(at) < sizeof(" rwxp"))
		return false;
	mapping->protection = (at[1] == 'r' ? PROT_READ : 0) | (at[2] == 'w' ? PROT_WRITE : 0) |
			      (at[3] == 'x' ? PROT_EXEC : 0);
	mapping->offset = strtoull(at + 5, &at, 16);
	major = strtoull(at, &at, 16);
	if (*at != ':')
		return false;
	mapping->device = makedev(major, strtoull(at + 1, &at, 16));
	mapping->inode = strtoull(at, &at, 10);
	at += strspn(at, " ");
	mapping->name = *at ? at : "//anon";
	return true;
}

bool proc_parse_mappings(char *text, struct mapping mapping, unsigned protection,
			 bool (*visit)(void *context, const struct mapping *mapping), void *context)
{
	/* gVisor gives the vdso no name. */
	bool is_vdso_unnamed = text && !strstr(text, "[vdso]");
	uint64_t vvar_end = 0;

	while (text) {
		if (!parse_line(strsep(&text, "\n"), &mapping))
			continue;
		if (is_vdso_unnamed && streq(mapping.name, "[vvar]"))
			vvar_end = mapping.range.end;
		else if (vvar_end && mapping.range.start == vvar_end &&
			 streq(mapping.name, "//anon"))
			mapping.name = "[vdso]";
		if ((mapping.protection & protection) == protection && !visit(context, &mapping))
			return false;
	}
	return true;
}

bool proc_each_mapping(uint32_t pid, uint32_t tid, unsigned protection,
		       bool (*visit)(void *context, const struct mapping *mapping), void *context)
{
	struct mapping whose = { .time = monotonic_ns(), .pid = pid, .tid = tid };
	AUTO(buffer_free) struct buffer maps = {};

	return !read_file(proc_path(tid, "maps").text, &maps) ||
	       proc_parse_mappings((char *)maps.at, whose, protection, visit, context);
}

struct cookie proc_build_id(uint32_t tid, uint64_t address)
{
	AUTO_CLOSE int fd = open(path_printf("/proc/%u/maps", tid).text, O_RDONLY | O_CLOEXEC);
	uint8_t id[64];
	/* The kernel's struct procmap_query. */
	struct {
		uint64_t size, flags, address, start, end, protection, page_size, offset, inode;
		uint32_t major, minor, name_size, id_size;
		uint64_t name_at, id_at;
	} query = { .size = sizeof(query),
		    .address = address,
		    .id_size = sizeof(id),
		    .id_at = (uintptr_t)id };

	return ioctl(fd, _IOWR('f', 17, query), &query) == 0 ? cookie_from(id, query.id_size) :
							       (struct cookie){};
}

struct path proc_map_file(uint32_t tid, struct range range)
{
	return path_printf("/proc/%u/map_files/%" PRIx64 "-%" PRIx64, tid, range.start, range.end);
}

bool process_memory_open(struct process_memory *memory)
{
	if (!memory->was_tried) {
		memory->fd = open(proc_path(memory->pid, "mem").text, O_RDONLY | O_CLOEXEC);
		memory->is_open = memory->fd >= 0;
	}
	memory->was_tried = true;
	return memory->is_open;
}

bool process_memory_read(struct process_memory *memory, uint64_t address, void *to, size_t size)
{
	return process_memory_open(memory) && read_at(memory->fd, to, size, address);
}

void process_memory_close(struct process_memory *memory)
{
	if (memory->is_open)
		close(memory->fd);
	*memory = (struct process_memory){ .was_tried = true };
}
