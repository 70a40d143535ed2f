/*
 * hypersphere_io.c: text and binary forms, both of which keep every bit.
 *
 * The text is <[x,y,...],radius> or <[x,y,...],radius,reach>. The binary form is pgvector's for
 * the center, followed by the radius and the reach.
 */
#include "rbv/hypersphere.h"

#include "common/shortest_dec.h"
#include "libpq/pqformat.h"
#include "mb/pg_wchar.h"
#include "parser/scansup.h"
#include "utils/float.h"

#define SHOWN_INPUT_BYTES 60

typedef struct Parser {
    const char *text;
    char *at;
    Node *errors; /* if it takes soft errors, a step that fails returns false */
} Parser;

static bool report_syntax(const Parser *parser, const char *expected) {
    int length = (int)strlen(parser->text);
    int shown = pg_mbcliplen(parser->text, length, SHOWN_INPUT_BYTES);

    ereturn(
        parser->errors, false, errcode(ERRCODE_INVALID_TEXT_REPRESENTATION),
        errmsg("invalid input syntax for type hypersphere: \"%.*s%s\"", shown, parser->text,
               shown < length ? "..." : ""),
        errdetail("Expected %s at character %d.", expected, (int)(parser->at - parser->text) + 1),
        errhint("Write <[1,2,3],radius> or <[1,2,3],radius,reach>."));
}

static char peek(Parser *parser) {
    while (scanner_isspace(*parser->at))
        parser->at++;
    return *parser->at;
}

static bool take(Parser *parser, char wanted) {
    if (peek(parser) != wanted)
        return false;
    parser->at++;
    return true;
}

static bool expect(Parser *parser, char wanted) {
    return take(parser, wanted) || report_syntax(parser, psprintf("\"%c\"", wanted));
}

static bool expect_number(Parser *parser, float *number) {
    char *start = parser->at;

    errno = 0;
    *number = strtof(start, &parser->at);
    if (parser->at == start)
        return report_syntax(parser, "a number");

    /* As for `real`, a subnormal result is in range. */
    if (errno == ERANGE && (*number == 0 || isinf(*number)))
        ereturn(parser->errors, false, errcode(ERRCODE_NUMERIC_VALUE_OUT_OF_RANGE),
                errmsg("\"%.*s\" is out of range for type hypersphere",
                       (int)Min(parser->at - start, SHOWN_INPUT_BYTES), start));
    return true;
}

/* Counts the coordinates beyond MAX_DIMENSIONS without keeping them. */
static bool expect_center(Parser *parser, Sphere *sphere) {
    float *center = palloc(Min(strlen(parser->at) / 2 + 1, MAX_DIMENSIONS) * sizeof(float));

    sphere->center = center;
    if (!expect(parser, '['))
        return false;
    do {
        if (!expect_number(parser, &center[Min(sphere->dimensions, MAX_DIMENSIONS - 1)]))
            return false;
        sphere->dimensions++;
    } while (take(parser, ','));
    return expect(parser, ']');
}

static bool expect_sphere(Parser *parser, Sphere *sphere) {
    if (!expect(parser, '<') || !expect_center(parser, sphere) || !expect(parser, ',') ||
        !expect_number(parser, &sphere->radius))
        return false;
    sphere->reach = sphere->radius;
    if (take(parser, ',') && !expect_number(parser, &sphere->reach))
        return false;
    return expect(parser, '>') && (peek(parser) == '\0' || report_syntax(parser, "the end"));
}

PG_FUNCTION_INFO_V1(hypersphere_in);
Datum hypersphere_in(PG_FUNCTION_ARGS) {
    Parser parser = {PG_GETARG_CSTRING(0), PG_GETARG_CSTRING(0), fcinfo->context};
    Sphere sphere = {0};

    if (!expect_sphere(&parser, &sphere))
        return 0;
    return make_hypersphere(&sphere, PG_GETARG_INT32(2), parser.errors);
}

/* The shortest digits that read back the same, whatever extra_float_digits says. */
static void append_number(StringInfo text, const char *before, float number) {
    char digits[FLOAT_SHORTEST_DECIMAL_LEN];

    appendStringInfoString(text, before);
    appendBinaryStringInfo(text, digits, float_to_shortest_decimal_bufn(number, digits));
}

PG_FUNCTION_INFO_V1(hypersphere_out);
Datum hypersphere_out(PG_FUNCTION_ARGS) {
    Sphere sphere = sphere_from(PG_GETARG_DATUM(0));
    StringInfoData text;

    initStringInfo(&text);
    for (uint32 axis = 0; axis < sphere.dimensions; axis++)
        append_number(&text, axis == 0 ? "<[" : ",", sphere.center[axis]);
    append_number(&text, "],", sphere.radius);
    if (sphere.reach != sphere.radius)
        append_number(&text, ",", sphere.reach);
    appendStringInfoChar(&text, '>');
    PG_RETURN_CSTRING(text.data);
}

PG_FUNCTION_INFO_V1(hypersphere_recv);
Datum hypersphere_recv(PG_FUNCTION_ARGS) {
    StringInfo message = (StringInfo)PG_GETARG_POINTER(0);
    Sphere sphere = {.dimensions = pq_getmsgint(message, sizeof(int16))};
    float *center;

    check_dimension_count(sphere.dimensions, NULL);
    if (pq_getmsgint(message, sizeof(int16)) != 0)
        ereport(ERROR, errcode(ERRCODE_INVALID_BINARY_REPRESENTATION),
                errmsg("the reserved field of a binary hypersphere must be zero"));
    sphere.center = center = palloc(sphere.dimensions * sizeof(float));
    for (uint32 axis = 0; axis < sphere.dimensions; axis++)
        center[axis] = pq_getmsgfloat4(message);
    sphere.radius = pq_getmsgfloat4(message);
    sphere.reach = pq_getmsgfloat4(message);
    return make_hypersphere(&sphere, PG_GETARG_INT32(2), NULL);
}

PG_FUNCTION_INFO_V1(hypersphere_send);
Datum hypersphere_send(PG_FUNCTION_ARGS) {
    Sphere sphere = sphere_from(PG_GETARG_DATUM(0));
    StringInfoData message;

    pq_begintypsend(&message);
    pq_sendint16(&message, sphere.dimensions);
    pq_sendint16(&message, 0);
    for (uint32 axis = 0; axis < sphere.dimensions; axis++)
        pq_sendfloat4(&message, sphere.center[axis]);
    pq_sendfloat4(&message, sphere.radius);
    pq_sendfloat4(&message, sphere.reach);
    PG_RETURN_BYTEA_P(pq_endtypsend(&message));
}

PG_FUNCTION_INFO_V1(hypersphere_modifier_in);
Datum hypersphere_modifier_in(PG_FUNCTION_ARGS) {
    int count;
    const int32 *modifiers = ArrayGetIntegerTypmods(PG_GETARG_ARRAYTYPE_P(0), &count);

    if (count != 1)
        ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
                errmsg("type hypersphere takes one modifier, its number of dimensions"));
    check_dimension_count(modifiers[0], NULL);
    PG_RETURN_INT32(modifiers[0]);
}
