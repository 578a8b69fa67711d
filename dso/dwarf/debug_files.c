#include "dso/dwarf/debug_files.h"

#include <elfutils/libdwelf.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/io.h"
#include "dso/elf/hash.h"

void path_list_add(struct path_list *list, const char *format, ...)
{
	struct path path;
	const char *kept;
	va_list args;
	size_t len, known = list->pool.by_hash.len;

	va_start(args, format);
	len = vsnprintf(path.text, sizeof(path.text), format, args);
	va_end(args);
	if (len >= sizeof(path.text))
		return;
	kept = pool_string(&list->pool, path.text);
	/* Thousands of stored files may share a build-id, so the list is not searched. */
	list->failed |= !kept || (list->pool.by_hash.len > known && !vec_push(&list->paths, kept));
}

void path_list_free(struct path_list *list)
{
	vec_free(&list->paths);
	pool_free(&list->pool);
}

const char *debug_link(const struct elf_file *binary)
{
	return dwelf_elf_gnu_debuglink(binary->elf, &(uint32_t){ 0 });
}

bool debug_link_matches(const struct elf_file *binary, int fd)
{
	uint32_t wanted, crc;

	return dwelf_elf_gnu_debuglink(binary->elf, &wanted) && hash_crc(fd, &crc) && crc == wanted;
}

bool same_layout(struct loads a, struct loads b)
{
	if (!a.len || !b.len)
		return true;
	for (size_t i = 0; i < a.len && a.len == b.len; i++)
		if (a.at[i].address != b.at[i].address || a.at[i].size != b.at[i].size)
			return false;
	return a.len == b.len;
}

bool debug_file_fits(const struct elf_file *binary, int fd, const struct elf_file *debug)
{
	/* dwz and recompression change a debug file after it was linked, and keep its build-id. */
	if (binary->build_id.len && debug->build_id.len)
		return cookie_equal(&binary->build_id, &debug->build_id) &&
		       same_layout(binary->loads, debug->loads);
	return debug_link_matches(binary, fd);
}

static bool may_be_rewritten(const struct elf_file *debug)
{
	struct dwarf_link alt;
	GElf_Shdr header;

	if (dwarf_link_alt(debug, &alt) || elf_file_section(debug, ".zdebug_info", &header))
		return true;
	return elf_file_section(debug, ".debug_info", &header) &&
	       (header.sh_flags & SHF_COMPRESSED);
}

/* A build that sets its build-id by hand leaves only the link's checksum to go by. */
bool debug_file_is_stale(const struct elf_file *binary, const char *path, int fd,
			 const struct elf_file *debug)
{
	uint32_t wanted, crc;
	const char *link = dwelf_elf_gnu_debuglink(binary->elf, &wanted);

	return link && binary->build_id.len && streq(path_base(path), link) &&
	       !starts_with(path, SYSTEM_DEBUG_DIRECTORY "/") && !may_be_rewritten(debug) &&
	       hash_crc(fd, &crc) && crc != wanted;
}

void debug_paths_beside(struct path_list *list, const char *root, const char *binary_path,
			const char *link)
{
	struct path directory = path_directory(binary_path);

	path_list_add(list, "%s%s/%s", root, directory.text, link);
	path_list_add(list, "%s%s/.debug/%s", root, directory.text, link);
}

void debug_paths_of_link(struct path_list *list, const char *root, const char *binary_path,
			 const char *link)
{
	debug_paths_beside(list, root, binary_path, link);
	path_list_add(list, "%s" SYSTEM_DEBUG_DIRECTORY "%s/%s", root,
		      path_directory(binary_path).text, link);
}

void debug_path_by_build_id(struct path_list *list, const char *root, const char *directory,
			    const struct cookie *build_id)
{
	struct cookie_text hex = cookie_hex(build_id);

	if (build_id->len > 1)
		path_list_add(list, "%s%s/.build-id/%.2s/%s.debug", root, directory, hex.text,
			      hex.text + 2);
}

void dwarf_link_paths(struct path_list *list, const char *root, const char *binary_path,
		      const char *debug_path, const struct dwarf_link *link)
{
	const char *name = link->name;
	struct path beside = path_directory(debug_path);

	if (link->kind == DWARF_LINK_DWP) {
		path_list_add(list, "%s%s.dwp", root, binary_path);
		path_list_add(list, "%s%s.dwp", root, debug_path);
		return;
	}
	if (name[0] == '/') {
		path_list_add(list, "%s%s", root, name);
	} else {
		if (link->directory[0] == '/')
			path_list_add(list, "%s%s/%s", root, link->directory, name);
		path_list_add(list, "%s%s/%s", root, beside.text, name);
	}
	path_list_add(list, "%s%s/%s", root, beside.text, path_base(name));
	path_list_add(list, "%s%s/%s", root, path_directory(binary_path).text, path_base(name));
}
