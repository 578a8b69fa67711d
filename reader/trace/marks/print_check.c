#include "reader/trace/marks/print_check.h"

#include <ctype.h>

#define DEEPEST 256
#define MOST_WIDTH_DIGITS 4

static bool read_number(const struct tep_format_field *field, const struct print_input *input,
			uint64_t *number)
{
	struct cursor in = input->payload;

	if (!field || field->size < 1 || field->size > 8 || !powerof2(field->size))
		return false;
	cursor_take(&in, field->offset);
	*number = cursor_little_endian(&in, field->size);
	if (input->is_big_endian)
		*number = __builtin_bswap64(*number) >> (64 - 8 * field->size);
	return !in.overran;
}

bool field_number(const struct tep_format_field *field, const struct print_input *input,
		  uint64_t *number)
{
	if ((field->flags & (TEP_FIELD_IS_ARRAY | TEP_FIELD_IS_DYNAMIC)) ||
	    !read_number(field, input, number))
		return false;
	if (field->flags & TEP_FIELD_IS_SIGNED)
		*number = sign_extend(*number, 8 * field->size);
	return true;
}

bool field_is_negative(const struct tep_format_field *field, const struct print_input *input,
		       uint64_t *number)
{
	return (field->flags & TEP_FIELD_IS_SIGNED) && field_number(field, input, number) &&
	       (int64_t)*number < 0;
}

/* The library finds an argument's field only when it first needs it. */
static const struct tep_format_field *find_field(const struct tep_event *event, const char *name)
{
	const struct tep_format_field *lists[] = { event->format.common_fields,
						   event->format.fields };

	for (size_t i = 0; name && i < ARRAY_SIZE(lists); i++)
		for (const struct tep_format_field *field = lists[i]; field; field = field->next)
			if (streq(field->name, name))
				return field;
	return NULL;
}

struct print_check {
	const struct tep_event *event;
	const struct print_input *input;
};

static bool combine(const char *op, uint64_t left, uint64_t right, uint64_t *value)
{
	if (streq(op, "+"))
		*value = left + right;
	else if (streq(op, "-"))
		*value = left - right;
	else if (streq(op, "*"))
		*value = left * right;
	else if (streq(op, "&"))
		*value = left & right;
	else if (streq(op, "/") && right)
		*value = left / right;
	else if (streq(op, "<<") && right < 64)
		*value = left << right;
	else
		return false;
	return true;
}

static bool survives_cast(const char *type, uint64_t value)
{
	if (strstr(type, "char") || strstr(type, "short") || strpbrk(type, "81"))
		return value <= INT8_MAX;
	return value <= INT32_MAX;
}

/* For the simple expressions that lengths and divisors are. It follows is_safe(), for its depth. */
static bool evaluate(const struct print_check *check, const struct tep_print_arg *arg,
		     uint64_t *value)
{
	uint64_t right;

	switch (arg->type) {
	case TEP_PRINT_ATOM:
		*value = strtoull(arg->atom.atom, NULL, 0);
		return true;
	case TEP_PRINT_FIELD:
		return read_number(find_field(check->event, arg->field.name), check->input, value);
	case TEP_PRINT_DYNAMIC_ARRAY_LEN:
		if (!read_number(arg->dynarray.field, check->input, value))
			return false;
		*value >>= 16;
		return *value <= UINT16_MAX;
	case TEP_PRINT_TYPE:
		return evaluate(check, arg->typecast.item, value) &&
		       survives_cast(arg->typecast.type, *value);
	case TEP_PRINT_OP:
		return evaluate(check, arg->op.left, value) &&
		       evaluate(check, arg->op.right, &right) &&
		       combine(arg->op.op, *value, right, value);
	default:
		return false;
	}
}

static bool is_within(const struct print_check *check, const struct tep_print_arg *arg,
		      uint64_t least, uint64_t most)
{
	uint64_t value;

	return evaluate(check, arg, &value) && value >= least && value <= most;
}

static bool is_array(const struct tep_print_arg *arg)
{
	while (arg->type == TEP_PRINT_TYPE)
		arg = arg->typecast.item;
	return arg->type == TEP_PRINT_FIELD || arg->type == TEP_PRINT_DYNAMIC_ARRAY;
}

/* It follows is_safe(), for its depth. */
static bool has_negative_field(const struct print_check *check, const struct tep_print_arg *arg)
{
	uint64_t number;

	if (arg->type == TEP_PRINT_TYPE)
		return has_negative_field(check, arg->typecast.item);
	if (arg->type == TEP_PRINT_OP)
		return has_negative_field(check, arg->op.left) ||
		       has_negative_field(check, arg->op.right);
	return arg->type == TEP_PRINT_FIELD &&
	       field_is_negative(find_field(check->event, arg->field.name), check->input, &number);
}

/* The library takes all numbers to be unsigned. */
static bool needs_signs(const struct print_check *check, const struct tep_print_arg_op *op)
{
	return strchr("<>/%", *op->op) && !streq(op->op, "<<") &&
	       (has_negative_field(check, op->left) || has_negative_field(check, op->right));
}

static bool operands_fit(const struct print_check *check, const struct tep_print_arg_op *op)
{
	if (*op->op == '/' || *op->op == '%')
		return is_within(check, op->right, 1, UINT64_MAX);
	if (*op->op == '[')
		return is_array(op->left) && is_within(check, op->right, 0, UINT8_MAX);
	return *op->op != '?' || op->right->type == TEP_PRINT_OP;
}

static bool is_safe(const struct print_check *check, const struct tep_print_arg *arg,
		    unsigned depth)
{
	if (!arg || depth++ > DEEPEST)
		return false;
	switch (arg->type) {
	case TEP_PRINT_NULL:
		return true;
	case TEP_PRINT_ATOM:
		return arg->atom.atom;
	case TEP_PRINT_FIELD:
		return find_field(check->event, arg->field.name);
	case TEP_PRINT_STRING:
		return find_field(check->event, arg->string.string);
	case TEP_PRINT_BITMASK:
		return find_field(check->event, arg->bitmask.bitmask);
	case TEP_PRINT_DYNAMIC_ARRAY:
	case TEP_PRINT_DYNAMIC_ARRAY_LEN:
		return arg->dynarray.field;
	case TEP_PRINT_FLAGS:
		return is_safe(check, arg->flags.field, depth);
	case TEP_PRINT_SYMBOL:
		/* It takes each negative number of a table for -1. */
		return is_safe(check, arg->symbol.field, depth) &&
		       !has_negative_field(check, arg->symbol.field);
	case TEP_PRINT_TYPE:
		return arg->typecast.type && is_safe(check, arg->typecast.item, depth);
	case TEP_PRINT_HEX:
	case TEP_PRINT_HEX_STR:
		return is_safe(check, arg->hex.field, depth) && is_array(arg->hex.field) &&
		       arg->hex.field->type != TEP_PRINT_TYPE &&
		       is_safe(check, arg->hex.size, depth) &&
		       is_within(check, arg->hex.size, 0, UINT16_MAX);
	case TEP_PRINT_INT_ARRAY:
		return is_safe(check, arg->int_array.field, depth) &&
		       is_array(arg->int_array.field) &&
		       arg->int_array.field->type != TEP_PRINT_TYPE &&
		       is_safe(check, arg->int_array.count, depth) &&
		       is_within(check, arg->int_array.count, 0, UINT16_MAX / 8) &&
		       is_safe(check, arg->int_array.el_size, depth) &&
		       is_within(check, arg->int_array.el_size, 1, 8);
	case TEP_PRINT_OP:
		return arg->op.op && is_safe(check, arg->op.left, depth) &&
		       is_safe(check, arg->op.right, depth) && operands_fit(check, &arg->op) &&
		       !needs_signs(check, &arg->op);
	default:
		return false;
	}
}

/* `*at` follows a %. This passes over the conversion and the arguments that it takes. */
static bool conversion_is_safe(const struct print_check *check, const char **at,
			       const struct tep_print_arg **arg)
{
	for (unsigned digits = 0; **at && strchr("-#.*0123456789hlLzZ", **at); ++*at) {
		digits = isdigit(**at) ? digits + 1 : 0;
		if (digits > MOST_WIDTH_DIGITS)
			return false;
		if (**at != '*')
			continue;
		if (!*arg || !is_within(check, *arg, 0, UINT16_MAX))
			return false;
		*arg = (*arg)->next;
	}
	if (!**at || !strchr("diouxXcsp", **at) || !*arg)
		return false;
	*arg = (*arg)->next;
	return true;
}

static bool fields_are_present(const struct tep_format_field *field, size_t size)
{
	for (; field; field = field->next)
		if ((size_t)field->offset + field->size > size)
			return false;
	return true;
}

bool print_is_safe(const struct tep_event *event, const struct print_input *input)
{
	const struct print_check check = { .event = event, .input = input };
	const struct tep_print_arg *arg;
	const char *at = event->print_fmt.format;

	if (!at || !fields_are_present(event->format.common_fields, input->payload.left) ||
	    !fields_are_present(event->format.fields, input->payload.left))
		return false;
	for (arg = event->print_fmt.args; arg; arg = arg->next)
		if (!is_safe(&check, arg, 0))
			return false;
	for (arg = event->print_fmt.args; (at = strpbrk(at, "%\\")); at++) {
		bool is_escape = *at++ == '\\';

		if (is_escape ? !*at || *at == '%' :
				*at != '%' && !conversion_is_safe(&check, &at, &arg))
			return false;
	}
	return true;
}
