#include "recorder/process/mapped_file.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/statfs.h>

#include "recorder/process/proc.h"

static bool take_probe(void *context, const struct mapping *mapping)
{
	struct mapping *probe = context;

	if (mapping->range.start != probe->range.start)
		return true;
	probe->device = mapping->device;
	probe->inode = mapping->inode;
	return false;
}

/*
 * On btrfs and overlays, stat gives another device or inode than a mapping does, and which ones
 * depends on the kernel. So map the file, and ask whoever told of the other mapping.
 */
static bool maps_alike(const struct mapping *mapping, int fd)
{
	struct mapping probe;

	if (!mapping->identify_file || !mapping->identify_file(fd, &probe)) {
		void *page = mmap(NULL, 1, PROT_READ, MAP_PRIVATE, fd, 0);

		if (page == MAP_FAILED)
			return false;
		probe = (struct mapping){ .range.start = (uintptr_t)page };
		proc_each_mapping(0, 0, PROT_READ, take_probe, &probe);
		munmap(page, 1);
	}
	return probe.device == mapping->device && probe.inode == mapping->inode &&
	       (!probe.generation || probe.generation == mapping->generation);
}

static int64_t realtime_of(uint64_t time)
{
	return (int64_t)(clock_ns(CLOCK_REALTIME) - (monotonic_ns() - time));
}

bool mapping_is_outdated(const struct mapping *mapping, const struct stamp *stamp)
{
	int64_t now = (int64_t)clock_ns(CLOCK_REALTIME);
	int64_t mapped = realtime_of(mapping->time);
	/* Removal moves the ctime too, so for a file with no links only the mtime can speak. */
	int64_t changed = stamp->links ? stamp->ctime_ns : stamp->mtime_ns;

	/* A time in the future is from a file server's clock, and says nothing. */
	return changed > mapped && changed <= now;
}

void mapped_elf_close(struct mapped_elf *found)
{
	elf_file_close(&found->elf);
	mapped_file_close(&found->file);
}

bool mapped_elf_open(struct mapped_elf *found, int fd)
{
	struct error ignored;

	found->file.fd = fd;
	if (fd < 0 || !stamp_take(fd, &found->file.stamp))
		return false;
	elf_file_open(&found->elf, fd, &ignored);
	return true;
}

/* 0 if the file system does not tell. */
static int64_t birth_ns(int fd)
{
	struct statx status;

	if (statx(fd, "", AT_EMPTY_PATH, STATX_BTIME, &status) != 0 ||
	    !(status.stx_mask & STATX_BTIME))
		return 0;
	return timespec_ns((struct timespec){ .tv_sec = status.stx_btime.tv_sec,
					      .tv_nsec = status.stx_btime.tv_nsec });
}

enum likeness {
	BYTES_EQUAL,
	BYTES_DIFFER,
	BYTES_UNREADABLE,
};

static enum likeness compare_with_memory(const struct mapping *mapping, int fd,
					 const struct stamp *stamp)
{
	AUTO(process_memory_close) struct process_memory memory = { .pid = mapping->tid };
	uint64_t size =
		MIN(mapping->range.end - mapping->range.start, stamp->size - mapping->offset);
	uint8_t ours[16 * KIB], theirs[sizeof(ours)];

	if (mapping->offset >= stamp->size)
		return BYTES_DIFFER;
	for (uint64_t done = 0, part; done < size; done += part) {
		part = MIN(size - done, sizeof(ours));
		if (!read_at(fd, ours, part, mapping->offset + done) ||
		    !process_memory_read(&memory, mapping->range.start + done, theirs, part))
			return BYTES_UNREADABLE;
		if (memcmp(ours, theirs, part) != 0)
			return BYTES_DIFFER;
	}
	return BYTES_EQUAL;
}

/*
 * A file that an overlay copies up while it is mapped can no longer be opened, and only its copy
 * can. That keeps the inode number, to which xino adds high bits, but it may have been written.
 */
static bool is_later_copy(const struct mapping *mapping, int fd, const struct stamp *stamp)
{
	if ((uint32_t)stamp->inode != (uint32_t)mapping->inode)
		return false;
	/* A build-id has been compared. A copy is born with the mtime of its original. */
	return mapping->build_id.len || (stamp->mtime_ns < birth_ns(fd) &&
					 compare_with_memory(mapping, fd, stamp) == BYTES_EQUAL);
}

static bool is_on_overlay(const char *path)
{
	struct statfs system;

	return statfs(path, &system) == 0 && system.f_type == OVERLAYFS_SUPER_MAGIC;
}

/* From Linux 6.8 on, /proc has the same numbers for such a copy as for the file that is mapped. */
static bool is_rewritten_copy(const struct mapping *mapping, int fd, const struct stamp *stamp)
{
	return !mapping->identify_file && is_on_overlay(path_of_fd(fd).text) &&
	       birth_ns(fd) > realtime_of(proc_start_time(mapping->pid)) &&
	       compare_with_memory(mapping, fd, stamp) == BYTES_DIFFER;
}

static bool is_mapped_file(const struct mapping *mapping, const struct mapped_elf *found)
{
	const struct stamp *stamp = &found->file.stamp;
	bool has_inode = stamp->inode == mapping->inode, has_build_id = mapping->build_id.len;
	int fd = found->file.fd;

	if (has_build_id && !cookie_equal(&found->elf.build_id, &mapping->build_id))
		return false;
	if (!mapping->inode)
		return has_build_id;
	if (mapping->generation && stamp->generation &&
	    (uint32_t)mapping->generation != stamp->generation)
		return false;
	if (has_inode && has_build_id)
		return true;
	if ((!has_inode || stamp->device != mapping->device) && !maps_alike(mapping, fd))
		return is_on_overlay(path_of_fd(fd).text) && is_later_copy(mapping, fd, stamp);
	return has_build_id ||
	       (!mapping_is_outdated(mapping, stamp) && !is_rewritten_copy(mapping, fd, stamp));
}

static bool try_path(const struct mapping *mapping, struct path path, struct mapped_elf *found)
{
	struct stat status;

	/* Looking first spares opening every file that a process has open. */
	if (stat(path.text, &status) != 0 ||
	    (mapping->inode && status.st_ino != mapping->inode && !is_on_overlay(path.text)))
		return false;
	if (mapped_elf_open(found, open_regular(path.text)) && is_mapped_file(mapping, found))
		return true;
	elf_file_close(&found->elf);
	close_fd(&found->file.fd);
	return false;
}

bool mapping_is_at(const struct mapping *mapping, struct path path)
{
	AUTO(mapped_elf_close) struct mapped_elf found = MAPPED_ELF_INIT;

	return try_path(mapping, path, &found);
}

static bool try_descriptors(const struct mapping *mapping, struct mapped_elf *found)
{
	AUTO_VEC struct indices fds = {};

	proc_list(path_printf("/proc/%u/fd", mapping->tid), &fds);
	vec_each (fd, &fds)
		if (try_path(mapping, path_printf("/proc/%u/fd/%u", mapping->tid, *fd), found))
			return true;
	return false;
}

static bool try_root(const struct mapping *mapping, struct mapped_elf *found)
{
	found->file.root =
		open(path_printf("/proc/%u/root", mapping->tid).text, O_PATH | O_CLOEXEC);
	if (found->file.root >= 0 &&
	    try_path(mapping, path_printf("%s%s", path_of_fd(found->file.root).text, mapping->name),
		     found)) {
		found->file.root_of = mapping->tid;
		return true;
	}
	close_fd(&found->file.root);
	return false;
}

bool mapping_open_file(const struct mapping *mapping, struct mapped_elf *found)
{
	return try_path(mapping, path_printf("%s", mapping->name), found) ||
	       try_root(mapping, found) ||
	       try_path(mapping, proc_map_file(mapping->tid, mapping->range), found) ||
	       try_path(mapping, path_printf("/proc/%u/exe", mapping->tid), found) ||
	       try_descriptors(mapping, found);
}

void mapping_pin(struct mapping *mapping)
{
	AUTO(mapped_elf_close) struct mapped_elf found = MAPPED_ELF_INIT;

	if (!mapping_open_file(mapping, &found))
		return;
	mapping->generation = found.file.stamp.generation;
	mapping->build_id = found.elf.build_id;
}

int mapping_copy_vdso(const struct mapping *mapping)
{
	size_t size = mapping->range.end - mapping->range.start;
	uint64_t own = getauxval(AT_SYSINFO_EHDR);
	/* Programs of our own word size have our vdso, which spares a race with their exit. */
	bool is_like_ours = own && (own > UINT32_MAX) == (mapping->range.start > UINT32_MAX);
	AUTO(process_memory_close)
	struct process_memory memory = { .pid = is_like_ours ? 0 : mapping->tid };
	AUTO_CLOSE int copy = memfd_create("vdso", MFD_CLOEXEC);
	AUTO_FREE void *image = malloc(size);

	if (!image ||
	    !process_memory_read(&memory, is_like_ours ? own : mapping->range.start, image, size) ||
	    !write_all(copy, image, size))
		return -1;
	return take_fd(&copy);
}
