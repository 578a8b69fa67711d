#include "probe/return_type.h"

#include <dwarf.h>

#include "dso/dwarf/debug_files.h"
#include "probe/libbpf.h"

struct path return_arguments(struct return_type type)
{
	if (type.is_elsewhere)
		return (struct path){ .text = "" };
	return path_printf("retval=$retval:%c%u", type.is_unsigned ? 'u' : 's',
			   8 * (type.size ?: 8));
}

static void open_dwarf(struct return_types *types, const struct elf_file *file, int fd)
{
	static const char *const sections[] = { ".debug_info", ".debug_abbrev", ".debug_addr",
						".debug_ranges", ".debug_rnglists" };

	dwarf_file_open(&types->dwarf, file, fd, sections, ARRAY_SIZE(sections));
}

void return_types_open(struct return_types *types, const struct elf_file *file, int fd)
{
	AUTO(path_list_free) struct path_list paths = {};
	AUTO(probed_file_close) struct probed_file debug = { .fd = -1 };
	struct error ignored;

	*types = (struct return_types){ .word = gelf_getclass(file->elf) == ELFCLASS32 ? 4 : 8 };
	if (elf_file_has_dwarf(file)) {
		open_dwarf(types, file, fd);
		return;
	}
	debug_path_by_build_id(&paths, "", SYSTEM_DEBUG_DIRECTORY, &file->build_id);
	if (paths.paths.len && probed_file_open(&debug, *paths.paths.at, &ignored) &&
	    cookie_equal(&debug.elf.build_id, &file->build_id))
		open_dwarf(types, &debug.elf, debug.fd);
}

void return_types_close(struct return_types *types)
{
	dwarf_file_close(&types->dwarf);
	map_free(&types->by_address);
	map_free(&types->read_units);
}

static struct return_type type_of(Dwarf_Die *function, unsigned word)
{
	Dwarf_Attribute attribute;
	Dwarf_Die type, beneath;
	uint64_t size, encoding;

	if (!dwarf_formref_die(dwarf_attr_integrate(function, DW_AT_type, &attribute), &type) ||
	    dwarf_peel_type(&type, &type) != 0)
		return (struct return_type){};
	if (dwarf_tag(&type) == DW_TAG_enumeration_type) {
		if (die_follow(&type, DW_AT_type, &beneath) &&
		    dwarf_peel_type(&beneath, &beneath) == 0)
			type = beneath;
	} else if (dwarf_tag(&type) != DW_TAG_base_type) {
		return (struct return_type){};
	}
	size = die_number(&type, DW_AT_byte_size, 0);
	encoding = die_number(&type, DW_AT_encoding, DW_ATE_signed);
	if (size > word || encoding == DW_ATE_float || encoding == DW_ATE_complex_float)
		return (struct return_type){ .is_elsewhere = true };
	return (struct return_type){ .size = powerof2(size) ? size : 0,
				     .is_unsigned = encoding != DW_ATE_signed &&
						    encoding != DW_ATE_signed_char };
}

/* A function that is in pieces starts at one of them. */
static int note_function(Dwarf_Die *function, void *context)
{
	struct return_types *types = context;
	Dwarf_Addr base, start, end;

	for (ptrdiff_t at = 0; (at = dwarf_ranges(function, at, &base, &start, &end)) > 0;)
		map_put(&types->by_address, start, 0, dwarf_dieoffset(function));
	return DWARF_CB_OK;
}

struct return_type return_types_find(struct return_types *types, uint64_t address)
{
	Dwarf_CU *unit = NULL;
	Dwarf_Die die;
	uint64_t offset;

	while (!(offset = map_get(&types->by_address, address, 0))) {
		if (!dwarf_file_next_unit(&types->dwarf, &unit, &die))
			return (struct return_type){};
		if (!map_get(&types->read_units, (uintptr_t)unit, 0) &&
		    dwarf_haspc(&die, address) > 0 &&
		    map_put(&types->read_units, (uintptr_t)unit, 0, 1))
			dwarf_getfuncs(&die, note_function, types, 0);
	}
	return dwarf_offdie(types->dwarf.dwarf, offset, &die) ? type_of(&die, types->word) :
								(struct return_type){};
}

static struct return_type btf_result(const struct libbpf *libbpf, const struct btf *btf,
				     const struct btf_type *function)
{
	const struct btf_type *prototype = libbpf->btf__type_by_id(btf, function->type);
	int id = prototype ? libbpf->btf__resolve_type(btf, prototype->type) : -1;
	const struct btf_type *type = id > 0 ? libbpf->btf__type_by_id(btf, id) : NULL;

	if (!type || (!btf_is_int(type) && !btf_is_enum(type)))
		return (struct return_type){};
	return (struct return_type){
		.size = type->size <= sizeof(long) && powerof2(type->size) ? type->size : 0,
		.is_unsigned = btf_is_int(type) && !(btf_int_encoding(type) & BTF_INT_SIGNED)
	};
}

/* Static functions may share a name, and then they must agree. */
static struct return_type btf_find_result(const struct libbpf *libbpf, const struct btf *btf,
					  const char *function)
{
	struct return_type found = {}, each;
	bool is_first = true;

	for (uint32_t id = libbpf->btf__type_cnt(btf); --id;) {
		const struct btf_type *type = libbpf->btf__type_by_id(btf, id);

		if (!btf_is_func(type) ||
		    !streq(libbpf->btf__name_by_offset(btf, type->name_off) ?: "", function))
			continue;
		each = btf_result(libbpf, btf, type);
		if (!is_first && (each.size != found.size || each.is_unsigned != found.is_unsigned))
			return (struct return_type){};
		found = each;
		is_first = false;
	}
	return found;
}

struct return_type kernel_return_type(const char *module, const char *function,
				      const struct listener *listener)
{
	struct return_type found = {};
	struct btf *kernel, *split = NULL;
	struct libbpf libbpf;
	struct error err;

	if (!libbpf_load(&libbpf, &err)) {
		tell_warning(listener, "the type that %s returns is not known: %s", function,
			     err.text);
		return found;
	}
	kernel = libbpf.btf__parse_raw_split("/sys/kernel/btf/vmlinux", NULL);
	if (kernel && *module)
		split = libbpf.btf__parse_raw_split(path_printf("/sys/kernel/btf/%s", module).text,
						    kernel);
	if (*module ? split : kernel)
		found = btf_find_result(&libbpf, split ?: kernel, function);
	libbpf.btf__free(split);
	libbpf.btf__free(kernel);
	return found;
}
