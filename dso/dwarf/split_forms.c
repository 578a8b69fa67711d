#include "dso/dwarf/split_forms.h"

#include <dwarf.h>

#include "dso/elf/bytes.h"

struct collector {
	const struct split_tables *tables;
	struct range code;
	struct ranges *out;
	bool out_of_memory;
};

/* The number that an attribute holds, as it is stored. False for a form that is no index. */
static bool read_index(const struct split_tables *tables, const Dwarf_Attribute *attribute,
		       uint64_t *out)
{
	struct cursor in = cursor_from(tables->dies, attribute->valp - tables->dies.at);

	switch (attribute->form) {
	case DW_FORM_strx1 ... DW_FORM_strx4:
		*out = cursor_little_endian(&in, attribute->form - DW_FORM_strx1 + 1);
		break;
	case DW_FORM_addrx1 ... DW_FORM_addrx4:
		*out = cursor_little_endian(&in, attribute->form - DW_FORM_addrx1 + 1);
		break;
	case DW_FORM_strx:
	case DW_FORM_addrx:
	case DW_FORM_rnglistx:
	case DW_FORM_GNU_str_index:
	case DW_FORM_GNU_addr_index:
		*out = cursor_uint(&in);
		break;
	case DW_FORM_sec_offset:
		*out = cursor_little_endian(&in, tables->offset_size);
		break;
	default:
		return false;
	}
	return !in.overran;
}

const char *die_string(const struct split_tables *tables, Dwarf_Die *die, unsigned attribute)
{
	Dwarf_Attribute found;
	struct cursor offsets;
	uint64_t index, offset;
	const char *string;

	if (!dwarf_attr(die, attribute, &found))
		return NULL;
	if (!tables || !read_index(tables, &found, &index))
		return dwarf_formstring(&found);
	offsets = tables->string_offsets;
	offset = cursor_item(&offsets, index, tables->offset_size);
	string = cursor_string_at(tables->strings, offset);
	return offsets.overran || !*string ? NULL : string;
}

static void collect(struct collector *collector, uint64_t start, uint64_t end)
{
	if (start < end && range_holds(collector->code, start) &&
	    !vec_push(collector->out, (struct range){ .start = start, .end = end }))
		collector->out_of_memory = true;
}

/* 0, which is never code, if there is no such entry. */
static uint64_t address_at(const struct split_tables *tables, uint64_t index)
{
	struct cursor addresses = tables->addresses;

	return cursor_item(&addresses, index, tables->address_size);
}

static void collect_old_list(struct collector *collector, struct cursor in)
{
	size_t size = collector->tables->address_size;
	uint64_t base = collector->tables->base_address;

	for (;;) {
		uint64_t start = cursor_little_endian(&in, size);
		uint64_t end = cursor_little_endian(&in, size);

		if (in.overran || (!start && !end))
			return;
		if (start == (size == 8 ? UINT64_MAX : UINT32_MAX))
			base = end;
		else
			collect(collector, base + start, base + end);
	}
}

/* Nothing relocates a .dwo, so its lists have none of the entries that hold an address. */
static void collect_list(struct collector *collector, struct cursor in)
{
	const struct split_tables *tables = collector->tables;
	uint64_t base = tables->base_address, start;

	for (;;) {
		switch (cursor_u8(&in)) {
		case DW_RLE_base_addressx:
			base = address_at(tables, cursor_uint(&in));
			break;
		case DW_RLE_startx_endx:
			start = address_at(tables, cursor_uint(&in));
			collect(collector, start, address_at(tables, cursor_uint(&in)));
			break;
		case DW_RLE_startx_length:
			start = address_at(tables, cursor_uint(&in));
			collect(collector, start, start + cursor_uint(&in));
			break;
		case DW_RLE_offset_pair:
			start = base + cursor_uint(&in);
			collect(collector, start, base + cursor_uint(&in));
			break;
		default:
			return;
		}
	}
}

static void collect_split(struct collector *collector, Dwarf_Die *die)
{
	const struct split_tables *tables = collector->tables;
	struct cursor offsets = tables->range_list_offsets;
	Dwarf_Attribute found;
	uint64_t index, start, end;

	if (dwarf_attr(die, DW_AT_ranges, &found) && read_index(tables, &found, &index)) {
		if (tables->version < 5) {
			collect_old_list(collector, cursor_from(tables->range_lists, index));
		} else if (found.form != DW_FORM_rnglistx) {
			collect_list(collector, cursor_from(tables->range_lists, index));
		} else {
			start = cursor_item(&offsets, index, tables->offset_size);
			if (!offsets.overran)
				collect_list(collector, cursor_from(offsets, start));
		}
	} else if (dwarf_attr(die, DW_AT_low_pc, &found) && read_index(tables, &found, &index)) {
		start = address_at(tables, index);
		if (dwarf_attr(die, DW_AT_high_pc, &found) && read_index(tables, &found, &index))
			end = address_at(tables, index);
		else
			end = start + die_number(die, DW_AT_high_pc, 0);
		collect(collector, start, end);
	}
}

bool die_ranges(const struct split_tables *tables, Dwarf_Die *die, struct range code,
		struct ranges *out)
{
	struct collector collector = { .tables = tables, .code = code, .out = out };
	Dwarf_Addr base, start, end;

	out->len = 0;
	/* This reads only the abbreviation, and most DIEs end here. */
	if (!dwarf_hasattr(die, DW_AT_low_pc) && !dwarf_hasattr(die, DW_AT_ranges))
		return true;
	if (tables)
		collect_split(&collector, die);
	else
		for (ptrdiff_t at = 0; (at = dwarf_ranges(die, at, &base, &start, &end)) > 0;)
			collect(&collector, start, end);
	return !collector.out_of_memory;
}
