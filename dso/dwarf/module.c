#include "dso/dwarf/module.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/parking.h"
#include "dso/elf/repack.h"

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

static void add_fdes(struct dso_module *mod, const struct frame_section *section)
{
	bool is_damaged = false;

	module_check(mod, frames_list(section, elf_code_range(module_elf(mod)), &mod->fdes,
				      &is_damaged));
	/* Found through its segment, .eh_frame has no known end, and other data may follow it. */
	if (is_damaged && elf_nextscn(section->file->elf, NULL))
		module_warn(mod, WARNING_FRAMES,
			    "%s is damaged, so some unnamed code is not grouped by function",
			    section->is_eh ? ".eh_frame" : ".debug_frame");
}

static bool add_eh_frame(struct dso_module *mod, const struct elf_file *file)
{
	uint64_t address = elf_is_little_endian(file) ? frames_eh_address(file) : 0;

	if (address)
		add_fdes(mod, &(struct frame_section){ .file = file,
						       .bytes = elf_bytes_at(file, address),
						       .address = address,
						       .is_eh = true });
	return address;
}

static void add_debug_frame(struct dso_module *mod, const struct elf_file *file, int fd)
{
	static const char *const names[] = { ".debug_frame" };
	AUTO(repacked_close) struct repacked inflated = {};

	if (!elf_is_little_endian(file) ||
	    !module_check(mod, repack_sections(file, fd, names, ARRAY_SIZE(names), &inflated)))
		return;
	if (inflated.damage.text[0])
		module_warn(mod, WARNING_FRAMES, "%s", inflated.damage.text);
	add_fdes(mod, &(struct frame_section){ .file = file,
					       .bytes = elf_file_bytes(&inflated.file, names[0]) });
}

const struct fde_list *module_fdes(struct dso_module *mod)
{
	if (mod->has_read_fdes)
		return &mod->fdes;
	mod->has_read_fdes = true;
	if (!add_eh_frame(mod, &mod->binary))
		add_eh_frame(mod, &mod->debug);
	add_debug_frame(mod, &mod->binary, mod->files.binary);
	add_debug_frame(mod, &mod->debug, mod->files.debug);
	module_check(mod, ranges_sort(&mod->fdes));
	return &mod->fdes;
}
