#include "dso/dwarf/module.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/parking.h"

void module_warn(struct dso_module *mod, enum module_warning kind, const char *format, ...)
{
	struct error what;
	va_list args;

	/* Once memory has run out, a file that seems damaged may be sound. */
	if (mod->out_of_memory || !mod->listener || (mod->warnings_told & 1U << kind))
		return;
	mod->warnings_told |= 1U << kind;
	va_start(args, format);
	vsnprintf(what.text, sizeof(what.text), format, args);
	va_end(args);
	tell_warning(mod->listener, "%s: %s", mod->files.label, what.text);
}

/* Puts a descriptor of its own in the place of the ticket. */
static void open_file(struct dso_module *mod, struct elf_file *file, int *fd, const char *role)
{
	struct error err;

	if (*fd < 0)
		return;
	*fd = parked_open(*fd);
	if (*fd < 0) {
		module_warn(mod, WARNING_FILE, "cannot open %s: %s", role, strerror(errno));
	} else if (!elf_file_open(file, *fd, &err)) {
		module_warn(mod, WARNING_FILE, "cannot read %s: %s", role, err.text);
	} else if (file->header.e_type == ET_REL) {
		/* Each of its sections counts from 0, so an address could mean any of them. */
		module_warn(mod, WARNING_FILE, "%s is not linked, so it has no addresses", role);
		elf_file_close(file);
	}
}

void module_open(struct dso_module *mod, const struct dso_files *files,
		 const struct listener *listener)
{
	*mod = (struct dso_module){ .files = *files, .listener = listener };
	open_file(mod, &mod->binary, &mod->files.binary, "the file");
	open_file(mod, &mod->debug, &mod->files.debug, "its debug file");
}

void module_close(struct dso_module *mod)
{
	elf_file_close(&mod->binary);
	elf_file_close(&mod->debug);
	close_fd(&mod->files.binary);
	close_fd(&mod->files.debug);
	vec_free(&mod->fdes);
	map_free(&mod->md5_by_path);
	arena_free(&mod->arena);
}

void *module_new_in(struct dso_module *mod, struct map *map, uint64_t a, uint64_t b, size_t size)
{
	return module_check(mod, arena_intern(&mod->arena, map, a, b, size));
}

int module_open_linked(struct dso_module *mod, const struct dwarf_link *link, unsigned *attempt,
		       struct elf_file *file)
{
	struct error ignored;

	while (mod->files.open_linked) {
		AUTO_CLOSE int fd = mod->files.open_linked(mod->files.context, link, (*attempt)++);

		if (fd < 0 || elf_file_open(file, fd, &ignored))
			return take_fd(&fd);
	}
	return -1;
}

static void add_eh_frames(struct fde_index *index, const struct elf_file *file)
{
	struct frames_header header = frames_header_read(file);

	fde_index_add_eh_frames(index, file, fde_main_section(file, &header));
}

static void read_fdes(struct dso_module *mod)
{
	AUTO(fde_index_free) struct fde_index index = { .binary = module_elf(mod) };

	add_eh_frames(&index, &mod->binary);
	if (!index.list.len)
		add_eh_frames(&index, &mod->debug);
	fde_index_add_debug_frame(&index, &mod->binary, mod->files.binary);
	fde_index_add_debug_frame(&index, &mod->debug, mod->files.debug);
	fde_index_sort(&index);
	if (module_check(mod, !index.failed) && index.damage.text[0])
		module_warn(mod, WARNING_FRAMES, "%s", index.damage.text);
	mod->fdes = index.list;
	index.list = (struct fde_list){};
}

const struct fde_list *module_fdes(struct dso_module *mod)
{
	if (!mod->has_read_fdes)
		read_fdes(mod);
	mod->has_read_fdes = true;
	return &mod->fdes;
}
