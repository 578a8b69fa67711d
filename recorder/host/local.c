#include "recorder/host/local.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <xxhash.h>

#include "base/caller.h"
#include "recorder/host/containers.h"
#include "recorder/host/copies.h"
#include "recorder/host/kernel.h"
#include "recorder/host/store_worker.h"
#include "recorder/process/command_line.h"
#include "recorder/process/mapped_file.h"
#include "recorder/process/proc.h"

/* Files stay open between processes, so that a build's compiler is parsed only once. */
#define MOST_OPEN_FILES 256
/* Samples wait in their rings while a file is copied. */
#define LARGEST_COPY (32 * MIB)
#define NO_MOUNT UINT64_MAX

struct local_host {
	struct pipeline *pipeline;
	struct objects *objects;
	struct running_kernel kernel;
	struct store_worker *worker;
	struct map by_inode, by_name;
	struct map embedded; /* by the inode of their container, and their start */
	struct container_search containers;
	struct copy_finder copies;
	size_t open_files, busy_files; /* those that were left when idle ones were last closed */
	uint64_t root_device;
	struct indices mounts; /* those that were there before the command started */
};

/* If they cannot be read there are none, and no file is ever let go. */
static void read_mounts(struct indices *mounts)
{
	AUTO(buffer_free) struct buffer table = {};

	if (!read_file("/proc/self/mountinfo", &table))
		return;
	for (char *rest = (char *)table.at; rest && *rest;)
		if (!vec_push(mounts, strtoul(strsep(&rest, "\n"), NULL, 10)))
			return;
}

/* Linux tells this from 5.8 on. */
static uint64_t mount_of(int fd)
{
	struct statx status;

	if (statx(fd, "", AT_EMPTY_PATH, STATX_MNT_ID, &status) != 0 ||
	    !(status.stx_mask & STATX_MNT_ID))
		return NO_MOUNT;
	return status.stx_mnt_id;
}

static bool is_later(const struct indices *mounts, uint64_t mount)
{
	return mounts->len && mount != NO_MOUNT && !indices_have(mounts, mount);
}

/* Unlike a chroot's, the root of a container is not unmounted while anything runs in it. */
static bool is_namespace_root(int root)
{
	char target[2];

	return readlink(path_of_fd(root).text, target, sizeof(target)) == 1;
}

static void swap_for_copy(struct mapped_file *file, struct range part)
{
	AUTO_CLOSE int copy = memfd_create("copy", MFD_CLOEXEC);
	struct stat status;

	if (copy < 0 ||
	    !(part.start ? copy_part(file->fd, copy, part.start, part.end) :
			   copy_file(file->fd, copy, part.end)) ||
	    !stamp_holds(file->fd, &file->stamp))
		return;
	/* Under sudo, the mode decides whose store gets it. */
	if (!caller_may_read(file->fd) && fchmod(copy, 0600) != 0)
		return;
	/* And the owner decides which debug files it may ask for. */
	if (fstat(file->fd, &status) == 0)
		(void)!fchown(copy, status.st_uid, status.st_gid);
	close_fd(&file->fd);
	file->fd = take_fd(&copy);
	file->is_copy = true;
}

/*
 * An open file keeps its file system from being unmounted. So that a command can unmount what it
 * has mounted, what a file holds of a later mount is swapped for a copy, where that is cheap.
 */
static void let_go_of_mount(const struct indices *mounts, struct mapped_file *file)
{
	uint64_t mount = mount_of(file->fd);

	if (!is_later(mounts, mount) || file->stamp.size > LARGEST_COPY)
		return;
	if (file->root >= 0 && is_namespace_root(file->root)) {
		if (mount_of(file->root) == mount)
			return;
	} else if (file->root >= 0 && is_later(mounts, mount_of(file->root))) {
		close_fd(&file->root);
	}
	swap_for_copy(file, (struct range){ .end = file->stamp.size });
}

static void close_file(struct local_host *host, struct object *object)
{
	host->open_files -= object->file.fd >= 0;
	object_close_file(object);
}

static void adopt_file(struct local_host *host, struct object *object, struct mapped_file *file)
{
	if (host->open_files >= MAX(MOST_OPEN_FILES, 2 * host->busy_files)) {
		vec_each (other, &host->objects->all)
			if (!(*other)->users && (*other)->record.kind == OBJECT_FILE)
				close_file(host, *other);
		host->busy_files = host->open_files;
	}
	close_file(host, object);
	if (object->record.kind == OBJECT_FILE && !file->is_copy &&
	    !starts_with(object->record.path, "/memfd:"))
		let_go_of_mount(&host->mounts, file);
	object->file = *file;
	object->file.fd = park(take_fd(&file->fd));
	object->file.root = park(take_fd(&file->root));
	host->open_files++;
}

static struct object *remember(struct map *map, uint64_t a, uint64_t b, struct object *object,
			       struct error *err)
{
	if (!object || map_put_pointer(map, a, b, object))
		return object;
	error_set_memory(err);
	return NULL;
}

/* For what has no file to tell its versions apart. */
static struct object *find_by_name(struct local_host *host, const struct object_record *record,
				   struct error *err)
{
	const struct cookie *build_id = &record->identity.cookies.build_id;
	uint64_t a = XXH3_64bits_withSeed(record->path, strlen(record->path), record->kind);
	uint64_t b = XXH3_64bits(build_id->bytes, build_id->len);

	return map_get_pointer(&host->by_name, a, b) ?:
		       remember(&host->by_name, a, b, objects_add(host->objects, record, err), err);
}

static struct object *add_file(struct local_host *host, struct object_record record,
			       struct mapped_elf *found, struct error *err)
{
	struct mapped_file *file = &found->file;
	struct object *object;

	/* Code that a JIT writes through a file is as nameless as any other that it writes. */
	if (!found->elf.elf)
		return find_by_name(
			host,
			&(struct object_record){ .kind = OBJECT_ANONYMOUS, .path = record.path },
			err);
	record.identity.size = record.identity.size ?: file->stamp.size;
	record.identity.mtime_ns = file->stamp.mtime_ns;
	record.identity.cookies.build_id = found->elf.build_id;
	record.loads = found->elf.loads;
	object = objects_add(host->objects, &record, err);
	if (object)
		adopt_file(host, object, file);
	return object;
}

static struct object *find_vdso(struct local_host *host, const struct mapping *mapping,
				struct error *err)
{
	struct object_record record = { .kind = OBJECT_VDSO,
					.flags = OBJECT_EMBEDDED,
					.path = "[vdso]" };
	bool is_narrow = mapping->range.start <= UINT32_MAX;
	struct object *known = map_get_pointer(&host->by_name, OBJECT_VDSO, is_narrow);
	AUTO(mapped_elf_close) struct mapped_elf found = MAPPED_ELF_INIT;

	if (known)
		return known;
	if (!mapped_elf_open(&found, mapping_copy_vdso(mapping)))
		return find_by_name(host, &record, err);
	return remember(&host->by_name, OBJECT_VDSO, is_narrow, add_file(host, record, &found, err),
			err);
}

static bool same_version(const struct stamp *a, const struct stamp *b)
{
	return a->device == b->device && a->generation == b->generation && a->size == b->size &&
	       a->mtime_ns == b->mtime_ns && a->ctime_ns == b->ctime_ns;
}

/* While a file is held open, no other can be given its inode number. */
static bool is_still_open(const struct object *object, const struct mapping *mapping)
{
	return object && object->file.fd >= 0 && !object->file.is_copy &&
	       stamp_holds(parked_borrow(object->file.fd), &object->file.stamp) &&
	       !mapping_is_outdated(mapping, &object->file.stamp) &&
	       !cookie_contradicts(&mapping->build_id, &object->record.identity.cookies.build_id);
}

static struct object *find_file(struct local_host *host, const struct mapping *mapping,
				struct error *err)
{
	struct object *known = map_get_pointer(&host->by_inode, mapping->device, mapping->inode);
	AUTO(mapped_elf_close) struct mapped_elf found = MAPPED_ELF_INIT;
	struct path path = path_printf("%s", mapping->name);
	struct object_record record = { .kind = OBJECT_FILE, .path = path.text };
	struct object *object;
	bool is_proven;

	if (is_still_open(known, mapping))
		return known;
	is_proven = mapping_open_file(mapping, &found);
	if (ends_with(path.text, DELETED) && !(is_proven && found.file.stamp.links))
		path.text[strlen(path.text) - strlen(DELETED)] = '\0';
	if (!is_proven) {
		record.flags = OBJECT_UNPROVEN;
		record.identity.cookies.build_id = mapping->build_id;
		return find_by_name(host, &record, err);
	}
	if (known && (known->file.fd < 0 || known->file.is_copy) &&
	    same_version(&known->file.stamp, &found.file.stamp)) {
		if (known->file.fd < 0)
			adopt_file(host, known, &found.file);
		return known;
	}
	object = add_file(host, record, &found, err);
	if (!object || !mapping->inode || object->record.kind != OBJECT_FILE)
		return object;
	return remember(&host->by_inode, mapping->device, mapping->inode, object, err);
}

static struct object *identify(void *host, const struct mapping *mapping, struct error *err)
{
	struct object_record anonymous = { .kind = OBJECT_ANONYMOUS, .path = "[anon]" };

	if (mapping->name[0] == '[')
		anonymous.path = mapping->name;
	if (streq(mapping->name, "[vdso]"))
		return find_vdso(host, mapping, err);
	return mapping_is_anonymous(mapping) ? find_by_name(host, &anonymous, err) :
					       find_file(host, mapping, err);
}

/* It is copied out, and from then on is a file like any other. */
static struct object *find_embedded(void *context, struct object *whole,
				    const struct mapped_file *container,
				    const struct embedded_elf *file, struct error *err)
{
	struct local_host *host = context;
	uint64_t inode = container->stamp.inode, start = file->bytes.start;
	struct object *known = map_get_pointer(&host->embedded, inode, start);
	AUTO(mapped_elf_close) struct mapped_elf found = MAPPED_ELF_INIT;
	struct error ignored;
	struct path path;

	if (known && !same_version(&known->file.stamp, &container->stamp))
		known = NULL;
	if (known && known->file.fd >= 0)
		return known;
	found.file.fd = parked_open(container->fd);
	found.file.stamp = container->stamp;
	swap_for_copy(&found.file, file->bytes);
	if (!found.file.is_copy || !elf_file_open(&found.elf, found.file.fd, &ignored))
		return whole;
	if (known) {
		adopt_file(host, known, &found.file);
		return known;
	}
	path = path_printf("%s" EMBEDDED_MARK "%s", whole->record.path,
			   embedded_name(container->fd, file).text);
	return remember(&host->embedded, inode, start,
			add_file(host,
				 (struct object_record){ .kind = OBJECT_FILE,
							 .path = path.text,
							 .identity.size = file->bytes.end - start },
				 &found, err),
			err);
}

static bool find_parts(void *context, const struct mapping *mapping, struct object *whole,
		       struct error *err)
{
	struct local_host *host = context;

	return containers_search(&host->containers, mapping, whole, err) &&
	       copies_find(&host->copies, mapping, whole, err);
}

static bool review(void *host, const struct thread *thread, uint64_t time, uint64_t ip,
		   struct error *err)
{
	return copies_review(&((struct local_host *)host)->copies, thread, time, ip, err);
}

/* An open file would keep anyone from unmounting its file system. */
static void release(void *context, struct object *object)
{
	struct local_host *host = context;

	if (object->record.kind == OBJECT_FILE && !object->file.is_copy &&
	    (object->file.stamp.device != host->root_device || object->file.root >= 0))
		close_file(host, object);
}

static bool keep_file(void *host, struct object *object, struct error *err)
{
	return store_worker_submit(((struct local_host *)host)->worker, object, err);
}

static struct object *find_kernel_object(void *host, uint64_t address, uint64_t time,
					 struct error *err)
{
	return kernel_object(&((struct local_host *)host)->kernel, address, time, err);
}

static const char *find_kernel_name(void *host, const struct object *object, uint64_t address,
				    struct range *range)
{
	return kallsyms_find(kernel_symbols(&((struct local_host *)host)->kernel, object), address,
			     range);
}

static bool collect(void *context, bool wait, bool *has_kernel_names, struct error *err)
{
	struct local_host *host = context;

	if (!store_worker_collect(host->worker, host->objects, wait, err))
		return false;
	*has_kernel_names = kernel_names_are_ready(&host->kernel, wait);
	return true;
}

static bool thread_name(uint32_t pid, uint32_t tid, struct buffer *name)
{
	return read_file(path_printf("/proc/%u/task/%u/comm", pid, tid).text, name);
}

struct rescan {
	struct pipeline *pipeline;
	struct error *err;
};

static bool map_again(void *context, const struct mapping *mapping)
{
	const struct rescan *rescan = context;
	struct mapping found = *mapping;

	if (ends_with(found.name, DELETED))
		found.build_id = proc_build_id(found.tid, found.range.start);
	return pipeline_map(rescan->pipeline, &found, rescan->err);
}

/* It is dated before it is read, so that an exec which comes in between has the last word. */
static bool tell_command(struct pipeline *pipeline, uint32_t pid, uint32_t tid, struct error *err)
{
	struct change change = {
		.time = monotonic_ns(), .kind = CHANGE_COMM, .pid = pid, .tid = tid
	};
	AUTO(buffer_free) struct buffer name = {}, program = {};
	AUTO_FREE char *command = NULL;

	if (!thread_name(pid, tid, &name) || !thread_name(pid, pid, &program) || !name.len ||
	    !program.len)
		return true;
	/* Each ends in a line break. */
	program.at[program.len - 1] = '\0';
	memcpy(change.comm, name.at, MIN(name.len, COMM_SIZE) - 1);
	change.command = command =
		command_line_of(tid, buffer_text(&program), &pipeline->objects.host.arguments);
	return !command || pipeline_change(pipeline, &change, err);
}

static bool rescan(void *host, uint32_t pid, uint32_t tid, struct error *err)
{
	struct rescan context = { .pipeline = ((struct local_host *)host)->pipeline, .err = err };

	/* The idle task has no mappings. */
	return !tid || (tell_command(context.pipeline, pid, tid, err) &&
			proc_each_mapping(pid, tid, PROT_EXEC, map_again, &context));
}

static void free_host(void *context)
{
	struct local_host *host = context;

	store_worker_free(host->worker);
	kernel_free(&host->kernel);
	map_free(&host->by_inode);
	map_free(&host->by_name);
	map_free(&host->embedded);
	map_free(&host->containers.in_vain);
	copy_finder_free(&host->copies);
	vec_free(&host->mounts);
	free(host);
}

bool local_host_attach(struct pipeline *pipeline, const struct store *store, bool copies,
		       const struct listener *listener)
{
	struct local_host *host = malloc(sizeof(*host));
	struct objects *objects = &pipeline->objects;
	struct stat root = {};

	if (!host)
		return false;
	stat("/", &root);
	*host = (struct local_host){
		.pipeline = pipeline,
		.objects = objects,
		.containers = { .pipeline = pipeline, .identify = find_embedded, .context = host },
		.copies.pipeline = pipeline,
		.kernel = { .objects = objects, .store = store, .may_write = copies },
		.worker = store_worker_new(store, copies, listener),
		.root_device = root.st_dev
	};
	read_mounts(&host->mounts);
	objects->host = (struct host){ .context = host,
				       .identify = identify,
				       .kernel_object = find_kernel_object,
				       .kernel_name = find_kernel_name,
				       .find_parts = find_parts,
				       .review = review,
				       .keep_file = keep_file,
				       .release = release,
				       .collect = collect,
				       .thread_name = thread_name,
				       .rescan = rescan,
				       .free = free_host };
	return host->worker;
}
