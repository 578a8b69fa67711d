/* As much of the kernel's BTF as tells what a function returns. A module's goes on from it. */
#include <linux/btf.h>

#include "base/vec.h"
#include "probe/return_type.h"

/* Kinds that older headers lack. */
#define KIND_DECL_TAG 17
#define KIND_TYPE_TAG 18
#define KIND_ENUM64 19
#define LONGEST_CHAIN 32

struct type {
	struct btf_type head;
	uint32_t encoding; /* of an integer */
};

struct btf {
	VEC(struct type) types; /* by id minus 1 */
	struct buffer strings;
};

static void btf_free(struct btf *btf)
{
	vec_free(&btf->types);
	buffer_free(&btf->strings);
}

/* Of what follows a type's head. A kind that is not known ends the reading. */
static uint64_t tail_size(uint32_t info)
{
	switch (BTF_INFO_KIND(info)) {
	case BTF_KIND_INT:
	case BTF_KIND_VAR:
	case KIND_DECL_TAG:
		return sizeof(uint32_t);
	case BTF_KIND_ARRAY:
		return sizeof(struct btf_array);
	case BTF_KIND_STRUCT:
	case BTF_KIND_UNION:
	case BTF_KIND_DATASEC:
	case KIND_ENUM64:
		return BTF_INFO_VLEN(info) * sizeof(struct btf_member);
	case BTF_KIND_ENUM:
	case BTF_KIND_FUNC_PROTO:
		return BTF_INFO_VLEN(info) * sizeof(struct btf_param);
	default:
		return BTF_INFO_KIND(info) < KIND_ENUM64 ? 0 : UINT64_MAX;
	}
}

static struct cursor part_of(const struct buffer *file, uint64_t offset, uint64_t size)
{
	struct cursor in = cursor_over(file->at, file->len);

	cursor_take(&in, offset);
	return cursor_take(&in, size);
}

static bool btf_append(struct btf *btf, const char *name)
{
	AUTO(buffer_free) struct buffer file = {};
	struct cursor types, strings;
	struct btf_header header;

	if (!read_file(path_printf("/sys/kernel/btf/%s", name).text, &file) ||
	    file.len < sizeof(header))
		return false;
	memcpy(&header, file.at, sizeof(header));
	types = part_of(&file, (uint64_t)header.hdr_len + header.type_off, header.type_len);
	strings = part_of(&file, (uint64_t)header.hdr_len + header.str_off, header.str_len);
	buffer_bytes(&btf->strings, strings.at, strings.left);
	while (types.left) {
		struct type type;
		struct cursor tail;

		cursor_copy(&types, &type.head, sizeof(type.head));
		tail = cursor_take(&types, tail_size(type.head.info));
		type.encoding = BTF_INT_ENCODING(cursor_native_u32(&tail));
		if (types.overran || !vec_push(&btf->types, type))
			return false;
	}
	return header.magic == BTF_MAGIC && !btf->strings.failed && btf->strings.len &&
	       !btf->strings.at[btf->strings.len - 1];
}

/* A function leads to its prototype, and that to its result, as a typedef does to its type. */
static struct return_type follow(const struct btf *btf, uint32_t id)
{
	for (unsigned step = 0; step < LONGEST_CHAIN && id && id <= btf->types.len; step++) {
		const struct type *type = &btf->types.at[id - 1];
		uint8_t size = type->head.size <= sizeof(long) && powerof2(type->head.size) ?
				       type->head.size :
				       0;

		switch (BTF_INFO_KIND(type->head.info)) {
		case BTF_KIND_INT:
			return (struct return_type){ .size = size,
						     .is_unsigned =
							     !(type->encoding & BTF_INT_SIGNED) };
		case BTF_KIND_ENUM:
			return (struct return_type){ .size = size };
		case BTF_KIND_TYPEDEF ... BTF_KIND_FUNC_PROTO:
		case KIND_TYPE_TAG:
			id = type->head.type;
			break;
		default:
			id = 0;
		}
	}
	return (struct return_type){};
}

struct return_type kernel_return_type(const char *module, const char *function)
{
	AUTO(btf_free) struct btf btf = {};
	struct return_type found = {};
	bool is_first = true;

	if (!btf_append(&btf, "vmlinux") || (*module && !btf_append(&btf, module)))
		return found;
	vec_each (type, &btf.types) {
		struct return_type each;

		if (BTF_INFO_KIND(type->head.info) != BTF_KIND_FUNC ||
		    type->head.name_off >= btf.strings.len ||
		    !streq((const char *)btf.strings.at + type->head.name_off, function))
			continue;
		/* Static functions may share a name. */
		each = follow(&btf, type->head.type);
		if (!is_first && (each.size != found.size || each.is_unsigned != found.is_unsigned))
			return (struct return_type){};
		found = each;
		is_first = false;
	}
	return found;
}
