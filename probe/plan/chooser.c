#include "probe/plan/chooser.h"

#include "dso/elf/go_table.h"
#include "probe/plan/command_files.h"

/* Each is a line in tracefs, and the kernel compares every new one with all the others. */
#define MOST_POINTS 8192

void chooser_free(struct chooser *chooser)
{
	vec_each (file, &chooser->files) {
		elf_file_close(&(*file)->elf);
		close((*file)->fd);
	}
	vec_free(&chooser->files);
	vec_free(&chooser->command_files);
	vec_free(&chooser->chosen);
	probe_sites_free(&chooser->found);
	map_free(&chooser->tracepoints);
	pool_free(&chooser->strings);
}

bool chooser_know_command(struct chooser *chooser, struct error *err)
{
	bool had = chooser->has_command_files;

	chooser->has_command_files = true;
	return had ||
	       (target_is_command(chooser->setting->target) ?
			command_files(chooser->setting->command, &chooser->strings.arena,
				      &chooser->command_files) :
			target_files(chooser->setting->target, &chooser->strings.arena,
				     &chooser->command_files)) ||
	       fail_memory(err);
}

/* Probes follow the inode, so under two names it would be hit twice. */
static struct open_file *find_open_file(const struct chooser *chooser, const char *path)
{
	struct stat status = {};

	vec_each (known, &chooser->files)
		if (streq((*known)->path, path))
			return *known;
	stat(path, &status);
	vec_each (known, &chooser->files)
		if ((*known)->inode == status.st_ino && (*known)->device == status.st_dev)
			return *known;
	return NULL;
}

/* A file stays open from its scan to its probes, so that both are of the same bytes. */
struct open_file *chooser_open(struct chooser *chooser, const char *path, struct error *err)
{
	struct open_file *file = find_open_file(chooser, path);
	AUTO_CLOSE int fd = -1;
	struct stat status;

	if (file)
		return file;
	file = arena_copy(&chooser->strings.arena, &(struct open_file){}, sizeof(*file));
	if (!file || !(file->path = pool_string(&chooser->strings, path)) ||
	    !vec_reserve(&chooser->files, chooser->files.len + 1)) {
		error_set(err, "out of memory");
	} else if ((fd = open_regular(path)) < 0 || fstat(fd, &status) != 0) {
		error_set_errno(err, "%s", path);
	} else if (!elf_file_open(&file->elf, fd, err)) {
		error_prefix(err, "%s", path);
	} else {
		file->fd = take_fd(&fd);
		file->device = status.st_dev;
		file->inode = status.st_ino;
		return chooser->files.at[chooser->files.len++] = file;
	}
	return NULL;
}

/* The kernel replaces the return address, which the program's own unwinder then cannot follow. */
static bool check_return(struct chooser *chooser, struct open_file *file, struct error *err)
{
	GElf_Shdr header;

	if (file->is_return_checked)
		return true;
	file->is_return_checked = true;
	if (go_table_is_expected(&file->elf))
		return fail(err, "%s is a Go program, which a probe on a return would crash",
			    file->path);
	if (elf_file_section(&file->elf, ".gcc_except_table", &header))
		tell_warning(chooser->setting->listener,
			     "%s uses exceptions; one that passes a uretprobe ends the program",
			     file->path);
	return true;
}

bool triggers_agree(const char *name, uint32_t actions, struct error *err)
{
	return !(actions & MARK_STARTS) || !(actions & MARK_STOPS) ||
	       fail(err, "%s cannot both start and stop the recording", name);
}

/* Two requests for one site, such as an event and a trigger, are one probe that does both. */
bool chooser_add(struct chooser *chooser, const struct request *request, struct probe_site site,
		 struct error *err)
{
	struct chosen_site chosen = { .site = site,
				      .actions = request->actions,
				      .strings = request->strings,
				      .floats = request->floats,
				      .fd = -1 };
	struct open_file *file;

	if (site.kind < PROBE_KPROBE) {
		if (!(file = chooser_open(chooser, site.path, err)))
			return false;
		if (cookie_contradicts(&site.build_id, &file->elf.build_id))
			return fail(err, "%s has changed since its probe was saved", site.path);
		if (site.kind == PROBE_URETPROBE && !check_return(chooser, file, err))
			return false;
		site.path = file->path;
		chosen.fd = file->fd;
		chosen.file = &file->elf;
	}
	chosen.event = pool_string(&chooser->strings,
				   path_printf("%s:%.2000s", site.provider, site.name).text);
	chosen.site.path = pool_string(&chooser->strings, site.path);
	chosen.site.arguments = pool_string(&chooser->strings, site.arguments);
	vec_each (other, &chooser->chosen) {
		if (other->site.path != chosen.site.path || other->site.offset != site.offset)
			continue;
		/* A marker may start a function, and the kernel wants one semaphore for a place. */
		other->site.semaphore = chosen.site.semaphore =
			chosen.site.semaphore ?: other->site.semaphore;
		if (other->event == chosen.event) {
			other->actions |= chosen.actions;
			other->strings |= chosen.strings;
			other->floats |= chosen.floats;
			return triggers_agree(other->event, other->actions, err);
		}
	}
	if (chooser->chosen.len == MOST_POINTS)
		return fail(err, "that is more than %d probes; use a narrower pattern",
			    MOST_POINTS);
	return (chosen.event && chosen.site.path && chosen.site.arguments &&
		vec_push(&chooser->chosen, chosen)) ||
	       fail_memory(err);
}
