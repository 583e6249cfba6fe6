/* A very small ONNX runtime, as a program that refinterp can judge:
 *
 *     cc -O2 -o tiny_runtime tiny_runtime.c -lm
 *     refinterp check model.onnx -t command:./tiny_runtime
 *
 * It runs Add, Mul, MatMul, Neg, Relu and Tanh in float32. It reads the inputs and writes the outputs as raw files.
 */
#include <math.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_RANK = 8, MAX_TENSORS = 4096 };

typedef struct { const char *at; size_t size; } Bytes;
typedef struct { Bytes name; int rank; size_t dims[MAX_RANK], count; float *data; } Tensor;

static const char *folder;
static Tensor tensors[MAX_TENSORS];
static int tensor_count;

/* Any exit status from 1 to 100 is a refusal, and what was printed last is its reason. */
static void refuse(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    exit(1);
}

static FILE *open_file(const char *mode, const char *pattern, int number) {
    char name[64], path[4096];
    snprintf(name, sizeof name, pattern, number);
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, mode);
    if (!file) refuse("can't open %s\n", path);
    return file;
}

/* Just enough protobuf to walk the graph. */

static uint64_t varint(Bytes *bytes) {
    uint64_t value = 0;
    for (int shift = 0; bytes->size; shift += 7) {
        unsigned char byte = *bytes->at++;
        bytes->size--;
        value |= (uint64_t)(byte & 127) << shift;
        if (byte < 128) break;
    }
    return value;
}

/* Advances `message` past the next field with this number, and gives its content. `at` is NULL if there is none. */
static Bytes next(Bytes *message, uint64_t number) {
    while (message->size) {
        uint64_t key = varint(message), kind = key & 7;
        Bytes rest = *message;
        if (kind == 0) varint(&rest);
        size_t size = kind == 2 ? varint(message) : kind == 0 ? message->size - rest.size : kind == 5 ? 4 : 8;
        Bytes content = {message->at, size};
        message->at += size, message->size -= size;
        if (key >> 3 == number) return content;
    }
    return (Bytes){NULL, 0};
}

static Bytes first(Bytes message, uint64_t number) { return next(&message, number); }
static int equal(Bytes a, Bytes b) { return a.size == b.size && !memcmp(a.at, b.at, a.size); }
static int is(Bytes a, const char *text) { return equal(a, (Bytes){text, strlen(text)}); }

/* Tensors. */

static Tensor *find(Bytes name) {
    for (int i = 0; i < tensor_count; i++)
        if (equal(tensors[i].name, name)) return &tensors[i];
    return NULL;
}

static void add_axis(Tensor *tensor, size_t size) {
    if (tensor->rank == MAX_RANK) refuse("a tensor has too many axes\n");
    tensor->dims[tensor->rank++] = size;
}

static Tensor *allocate(Bytes name, Tensor shape) {
    if (tensor_count == MAX_TENSORS) refuse("the model is too large\n");
    shape.name = name, shape.count = 1;
    for (int axis = 0; axis < shape.rank; axis++) shape.count *= shape.dims[axis];
    shape.data = calloc(shape.count + 1, sizeof(float));
    tensors[tensor_count] = shape;
    return &tensors[tensor_count++];
}

static void read_weight(Bytes proto) {
    Tensor shape = {0};
    Bytes type = first(proto, 2), data = first(proto, 9);
    for (Bytes rest = proto, dims; (dims = next(&rest, 1)).at;)
        while (dims.size) add_axis(&shape, varint(&dims));
    Tensor *weight = allocate(first(proto, 8), shape);
    if (varint(&type) != 1 || data.size != weight->count * sizeof(float)) refuse("only float32 is supported\n");
    if (data.size) memcpy(weight->data, data.at, data.size);
}

/* request.txt has a line such as "input_0 float32 2 3". */
static void read_input(Bytes name, int position) {
    char line[4096], start[32];
    int length = snprintf(start, sizeof start, "input_%d float32", position), found = 0;
    FILE *file = open_file("r", "request.txt", 0);
    while (!found && fgets(line, sizeof line, file)) found = !strncmp(line, start, length);
    fclose(file);
    if (!found) refuse("only float32 is supported\n");
    Tensor shape = {0};
    for (char *word = strtok(line + length, " \n"); word; word = strtok(NULL, " \n")) add_axis(&shape, atol(word));
    Tensor *input = allocate(name, shape);
    file = open_file("rb", "test_data_set_0/raw/input_%d.bin", position);
    if (fread(input->data, sizeof(float), input->count, file) != input->count) refuse("an input is too short\n");
    fclose(file);
}

static void write_output(const Tensor *output, int position) {
    FILE *file = open_file("wb", "output_%d.bin", position);
    fwrite(output->data, sizeof(float), output->count, file);
    fclose(file);
    file = open_file("w", "output_%d.txt", position);
    fprintf(file, "float32");
    for (int axis = 0; axis < output->rank; axis++) fprintf(file, " %zu", output->dims[axis]);
    fclose(file);
}

/* Operators. */

static void matmul(Bytes name, const Tensor *a, const Tensor *b) {
    if (a->rank != 2 || b->rank != 2) refuse("MatMul takes only matrices\n");
    size_t rows = a->dims[0], depth = a->dims[1], columns = b->dims[1];
    Tensor *y = allocate(name, (Tensor){.rank = 2, .dims = {rows, columns}});
    for (size_t i = 0; i < rows; i++)
        for (size_t k = 0; k < depth; k++)
            for (size_t j = 0; j < columns; j++)
                y->data[i * columns + j] += a->data[i * depth + k] * b->data[k * columns + j];
}

static void run_node(Bytes node) {
    Bytes op = first(node, 4), name = first(node, 2), rest = node;
    const Tensor *a = find(next(&rest, 1)), *b = find(next(&rest, 1));
    if (first(node, 5).at) refuse("%.*s with attributes is not supported\n", (int)op.size, op.at);
    if (is(op, "MatMul")) {
        matmul(name, a, b);
    } else if (is(op, "Add") || is(op, "Mul")) {
        if (b->rank > a->rank || memcmp(a->dims + a->rank - b->rank, b->dims, b->rank * sizeof *b->dims))
            refuse("the second shape must be the end of the first\n");
        Tensor *y = allocate(name, *a);
        for (size_t i = 0; i < y->count; i++)
            y->data[i] = is(op, "Add") ? a->data[i] + b->data[i % b->count] : a->data[i] * b->data[i % b->count];
    } else if (is(op, "Neg") || is(op, "Relu") || is(op, "Tanh")) {
        Tensor *y = allocate(name, *a);
        for (size_t i = 0; i < y->count; i++) {
            float x = a->data[i];
            y->data[i] = is(op, "Neg") ? -x : is(op, "Tanh") ? tanhf(x) : x < 0 ? 0 : x;
        }
    } else {
        refuse("%.*s is not supported\n", (int)op.size, op.at);
    }
}

int main(int argc, char **argv) {
    if (argc < 2) refuse("usage: %s FOLDER\n", argv[0]);
    folder = argv[argc - 1];
    FILE *file = open_file("rb", "model.onnx", 0);
    fseek(file, 0, SEEK_END);
    size_t size = ftell(file);
    rewind(file);
    char *model = malloc(size);
    Bytes graph = first((Bytes){model, fread(model, 1, size, file)}, 7), rest, item;

    int inputs = 0, outputs = 0;
    if (first(graph, 15).at) refuse("sparse weights are not supported\n");
    for (rest = graph; (item = next(&rest, 5)).at;) read_weight(item);
    for (rest = graph; (item = next(&rest, 11)).at;)
        if (!find(first(item, 1))) read_input(first(item, 1), inputs++);
    for (rest = graph; (item = next(&rest, 1)).at;) run_node(item);
    for (rest = graph; (item = next(&rest, 12)).at;) write_output(find(first(item, 1)), outputs++);
    return 0;
}
