// Images and samplers in plain OpenCL C, by the formulas of the specification's "Image Addressing and
// Filtering". software_images.py puts this before a source, and points the built-in names at it.
//
// An image is a pointer to a header, which its pixels follow, and a sampler is its flags. So a kernel keeps its
// parameters, and one build serves every format. All work-items take the same branch on a format or a sampler,
// and those on a sampler that is written in the source fold away.
//
// Whatever the coordinates, no access leaves the image.

#if XB_OPTIMIZED
#define XB_INLINE static inline __attribute__((always_inline))
#else
#define XB_INLINE static
#endif
#define XB_BUILT_IN XB_INLINE __attribute__((overloadable))

#define XB_ADDRESSING 0xe
typedef uint xb_sampler;
typedef struct {
    int width, height, depth;
    ushort type;
    uchar channels, log_bytes;  // of one channel
} xb_header;
typedef global const xb_header *xb_image;

// Types of their own, for overloading.
typedef global const struct xb_1d { xb_header header; } *xb_1d;
typedef global const struct xb_2d { xb_header header; } *xb_2d;
typedef global const struct xb_3d { xb_header header; } *xb_3d;

// The source's types. `restrict` lets a header stay in registers across a kernel's stores. It would also let a
// compiler move the accesses to a read_write image across a barrier.
#if XB_READ_WRITE
#define XB_RESTRICT
#else
#define XB_RESTRICT restrict
#endif
typedef xb_1d XB_RESTRICT xb_image1d;
typedef xb_2d XB_RESTRICT xb_image2d;
typedef xb_3d XB_RESTRICT xb_image3d;

// Addressing

// Where a coordinate falls on one axis: `weight` of the way from one pixel to the next.
typedef struct {
    int first, second;
    bool first_is_border, second_is_border;
    float weight;
} xb_span;

typedef struct {
    xb_span x, y, z;
    int ndim;
    bool linear;
} xb_place;

XB_INLINE xb_span xb_span_of(xb_sampler sampler, int size, int first, int second, float weight) {
    uint addressing = sampler & XB_ADDRESSING;
    if (addressing == CLK_ADDRESS_REPEAT) {
        first += first < 0 ? size : first >= size ? -size : 0;
        second -= second >= size ? size : 0;
    }
    xb_span span;
    span.first = first < 0 ? 0 : first >= size ? size - 1 : first;
    span.second = second < 0 ? 0 : second >= size ? size - 1 : second;
    span.first_is_border = addressing == CLK_ADDRESS_CLAMP && span.first != first;
    span.second_is_border = addressing == CLK_ADDRESS_CLAMP && span.second != second;
    span.weight = weight;
    return span;
}

XB_BUILT_IN xb_span xb_locate(xb_sampler sampler, int size, int i) {
    return xb_span_of(sampler, size, i, i, 0.0f);
}

XB_BUILT_IN xb_span xb_locate(xb_sampler sampler, int size, float s) {
// A fused multiply-add would move a coordinate that lies on the edge of a pixel.
#pragma OPENCL FP_CONTRACT OFF
    uint addressing = sampler & XB_ADDRESSING;
    float extent = (float)size;
    bool normalized = sampler & CLK_NORMALIZED_COORDS_TRUE;
    float period = normalized ? 1.0f : extent;
    if (addressing == CLK_ADDRESS_REPEAT) s -= period * floor(normalized ? s : s / extent);
    if (addressing == CLK_ADDRESS_MIRRORED_REPEAT)
        s = fabs(s - 2.0f * period * rint(0.5f * (normalized ? s : s / extent)));
    float u = normalized ? s * extent : s;
    if (sampler & CLK_FILTER_LINEAR) u -= 0.5f;
    float whole = floor(u), weight = u - whole;
    weight = weight >= 0.0f ? weight : 0.0f;  // it is NaN if u is not finite
    whole = whole > -2.0f ? whole : -2.0f;    // from there on, both pixels are outside
    whole = whole < extent ? whole : extent;
    return xb_span_of(sampler, size, (int)whole, (int)whole + 1, weight);
}

#define XB_FIND(scalar)                                                                                      \
    XB_BUILT_IN xb_place xb_find(xb_image image, xb_sampler sampler, int ndim, scalar x, scalar y, scalar z) { \
        xb_place place;                                                                                      \
        place.x = xb_locate(sampler, image->width, x);                                                       \
        place.y = ndim > 1 ? xb_locate(sampler, image->height, y) : xb_locate(0, 1, 0);                      \
        place.z = ndim > 2 ? xb_locate(sampler, image->depth, z) : xb_locate(0, 1, 0);                       \
        place.ndim = ndim;                                                                                   \
        place.linear = sampler & CLK_FILTER_LINEAR;                                                          \
        return place;                                                                                        \
    }
XB_FIND(int)
XB_FIND(float)

// Reading

enum { XB_FLOATS, XB_HALVES, XB_NORMALIZED };

#define XB_PIXELS(type, image) ((global type *)((global char *)(image) + XB_HEADER_BYTES))

// The last term is zero. One CPU compiler counts the branches below as so many scattered accesses, and
// would run work-items along another axis than the first, eight times slower. It can't if they ask about
// their group.
XB_INLINE int xb_pixel(xb_image image, int x, int y, int z) {
    return (z * image->height + y) * image->width + x + (get_local_size(0) == 0);
}

// In elements. The core keeps an image below 2^31 of them.
XB_INLINE int xb_index(xb_image image, int x, int y, int z) {
    return xb_pixel(image, x, y, z) * image->channels;
}

// Cut from the word that holds it. With a branch for each type, a kernel takes much longer to compile.
XB_INLINE int xb_load_integer(xb_image image, int at) {
    uint log_bytes = image->log_bytes, spare = 32 - (8 << log_bytes);
    uint word = XB_PIXELS(uint, image)[at >> (2 - log_bytes)];
    uint top = word << (spare - (((uint)at << (3 + log_bytes)) & 31));
    bool is_signed = (image->type == CLK_SNORM_INT8) | (image->type == CLK_SNORM_INT16) |
                     (image->type == CLK_SIGNED_INT8) | (image->type == CLK_SIGNED_INT16);
    return ((int)top >> spare) & (is_signed ? ~0u : ~0u >> spare);
}

XB_INLINE float xb_load_float(xb_image image, int kind, int at) {
    if (kind == XB_FLOATS) return XB_PIXELS(float, image)[at];
    if (kind == XB_HALVES) return vload_half(at, XB_PIXELS(const half, image));
    float unit = image->type == CLK_UNORM_INT8    ? 1.0f / 255.0f
                 : image->type == CLK_UNORM_INT16 ? 1.0f / 65535.0f
                 : image->type == CLK_SNORM_INT8  ? 1.0f / 127.0f
                                                  : 1.0f / 32767.0f;
    float value = xb_load_integer(image, at) * unit;
    return value < -1.0f ? -1.0f : value;
}

XB_INLINE float xb_blend(xb_span span, float first, float second) {
    return (1.0f - span.weight) * (span.first_is_border ? 0.0f : first) +
           span.weight * (span.second_is_border ? 0.0f : second);
}

XB_INLINE float xb_line(xb_image image, int kind, xb_place at, int channel, int y, int z) {
    return xb_blend(at.x, xb_load_float(image, kind, xb_index(image, at.x.first, y, z) + channel),
                    xb_load_float(image, kind, xb_index(image, at.x.second, y, z) + channel));
}

XB_INLINE float xb_plane(xb_image image, int kind, xb_place at, int channel, int z) {
    float first = xb_line(image, kind, at, channel, at.y.first, z);
    return at.ndim < 2 ? first : xb_blend(at.y, first, xb_line(image, kind, at, channel, at.y.second, z));
}

XB_INLINE bool xb_is_border(xb_place at) {
    return at.x.first_is_border | at.y.first_is_border | at.z.first_is_border;
}

XB_INLINE float xb_channel(xb_image image, int kind, xb_place at, int channel) {
    if (!at.linear) {
        int index = xb_index(image, at.x.first, at.y.first, at.z.first);
        float nearest = xb_load_float(image, kind, index + channel);
        return xb_is_border(at) ? 0.0f : nearest;
    }
    float first = xb_plane(image, kind, at, channel, at.z.first);
    return at.ndim < 3 ? first : xb_blend(at.z, first, xb_plane(image, kind, at, channel, at.z.second));
}

// A channel at a time, so that those which the kernel ignores cost nothing.
XB_INLINE float4 xb_color(xb_image image, int kind, xb_place at) {
    float red = xb_channel(image, kind, at, 0), green = 0.0f, blue = 0.0f, alpha = 1.0f;
    if (image->channels > 1) green = xb_channel(image, kind, at, 1);
    if (image->channels > 2) blue = xb_channel(image, kind, at, 2), alpha = xb_channel(image, kind, at, 3);
    return (float4)(red, green, blue, alpha);
}

// One branch on the type for a whole sample, not one for each pixel in it.
XB_INLINE float4 xb_sample_floats(xb_image image, xb_place at) {
    if (image->type == CLK_FLOAT) return xb_color(image, XB_FLOATS, at);
    if (image->type == CLK_HALF_FLOAT) return xb_color(image, XB_HALVES, at);
    return xb_color(image, XB_NORMALIZED, at);
}

XB_INLINE int4 xb_sample_integers(xb_image image, xb_place at) {
    int index = xb_index(image, at.x.first, at.y.first, at.z.first), mask = xb_is_border(at) ? 0 : -1;
    int red = xb_load_integer(image, index) & mask, green = 0, blue = 0, alpha = 1;
    if (image->channels > 1) green = xb_load_integer(image, index + 1) & mask;
    if (image->channels > 2)
        blue = xb_load_integer(image, index + 2) & mask, alpha = xb_load_integer(image, index + 3) & mask;
    return (int4)(red, green, blue, alpha);
}

// Writing

// A type that the call does not suit is taken for the narrowest.
#define XB_STORE(type, converted)                                                                            \
    {                                                                                                        \
        type##4 color = converted;                                                                           \
        if (image->channels == 1) { if (inside) XB_PIXELS(type, image)[pixel] = color.x; }                   \
        else if (image->channels == 2) { if (inside) XB_PIXELS(type##2, image)[pixel] = color.xy; }          \
        else if (inside) XB_PIXELS(type##4, image)[pixel] = color;                                           \
        return;                                                                                              \
    }

XB_INLINE ushort4 xb_half_bits(float4 value) {
    ushort4 bits;
    vstore_half4_rte(value, 0, (private half *)&bits);
    return bits;
}

XB_BUILT_IN void xb_store(xb_image image, int pixel, bool inside, float4 value) {
    if (image->type == CLK_FLOAT) XB_STORE(float, value)
    if (image->type == CLK_HALF_FLOAT) XB_STORE(ushort, xb_half_bits(value))
    if (image->type == CLK_UNORM_INT16) XB_STORE(ushort, convert_ushort4_sat_rte(value * 65535.0f))
    if (image->type == CLK_SNORM_INT16) XB_STORE(short, convert_short4_sat_rte(value * 32767.0f))
    if (image->type == CLK_SNORM_INT8) XB_STORE(char, convert_char4_sat_rte(value * 127.0f))
    XB_STORE(uchar, convert_uchar4_sat_rte(value * 255.0f))
}

XB_BUILT_IN void xb_store(xb_image image, int pixel, bool inside, int4 value) {
    if (image->type == CLK_SIGNED_INT32) XB_STORE(int, value)
    if (image->type == CLK_SIGNED_INT16) XB_STORE(short, convert_short4_sat(value))
    XB_STORE(char, convert_char4_sat(value))
}

XB_BUILT_IN void xb_store(xb_image image, int pixel, bool inside, uint4 value) {
    if (image->type == CLK_UNSIGNED_INT32) XB_STORE(uint, value)
    if (image->type == CLK_UNSIGNED_INT16) XB_STORE(ushort, convert_ushort4_sat(value))
    XB_STORE(uchar, convert_uchar4_sat(value))
}

XB_INLINE bool xb_inside(xb_image image, uint x, uint y, uint z) {
    return (x < (uint)image->width) & (y < (uint)image->height) & (z < (uint)image->depth);
}

// The built-in functions. `c` is the coordinate, and XB_AXES_n spreads it into three.

#define XB_ANY_FILTER ~0u
#define XB_NO_FILTER ~(uint)CLK_FILTER_LINEAR
#define XB_AXES_1(zero) c, zero, zero
#define XB_AXES_2(zero) c.x, c.y, zero
#define XB_AXES_3(zero) c.x, c.y, c.z

#define XB_ACCESS(n, ints, floats, suffix, color_type, wide_type, sample, allowed)                           \
    XB_BUILT_IN color_type xb_read_image##suffix(xb_##n##d image, xb_sampler sampler, floats c) {            \
        xb_place at = xb_find(&image->header, sampler & allowed, n, XB_AXES_##n(0.0f));                      \
        return convert_##color_type(sample(&image->header, at));                                             \
    }                                                                                                        \
    XB_BUILT_IN color_type xb_read_image##suffix(xb_##n##d image, xb_sampler sampler, ints c) {              \
        xb_place at = xb_find(&image->header, sampler & XB_NO_FILTER, n, XB_AXES_##n(0));                    \
        return convert_##color_type(sample(&image->header, at));                                             \
    }                                                                                                        \
    XB_BUILT_IN color_type xb_read_image##suffix(xb_##n##d image, ints c) {                                  \
        return xb_read_image##suffix(image, CLK_ADDRESS_NONE, c);                                            \
    }                                                                                                        \
    XB_BUILT_IN void xb_write_image##suffix(xb_##n##d image, ints c, color_type color) {                     \
        xb_store(&image->header, xb_pixel(&image->header, XB_AXES_##n(0)),                                   \
                 xb_inside(&image->header, XB_AXES_##n(0)), convert_##wide_type(color));                     \
    }

#define XB_IMAGE(n, ints, floats)                                                                            \
    XB_ACCESS(n, ints, floats, f, float4, float4, xb_sample_floats, XB_ANY_FILTER)                           \
    XB_ACCESS(n, ints, floats, i, int4, int4, xb_sample_integers, XB_NO_FILTER)                              \
    XB_ACCESS(n, ints, floats, ui, uint4, uint4, xb_sample_integers, XB_NO_FILTER)                           \
    XB_BUILT_IN int xb_get_image_width(xb_##n##d image) { return image->header.width; }                      \
    XB_BUILT_IN int xb_get_image_channel_data_type(xb_##n##d image) { return image->header.type; }           \
    XB_BUILT_IN int xb_get_image_channel_order(xb_##n##d image) {                                            \
        return image->header.channels == 1 ? CLK_R : image->header.channels == 2 ? CLK_RG : CLK_RGBA;        \
    }
XB_IMAGE(1, int, float)
XB_IMAGE(2, int2, float2)
XB_IMAGE(3, int4, float4)

#if XB_HALF && defined(cl_khr_fp16)
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
XB_ACCESS(1, int, float, h, half4, float4, xb_sample_floats, XB_ANY_FILTER)
XB_ACCESS(2, int2, float2, h, half4, float4, xb_sample_floats, XB_ANY_FILTER)
XB_ACCESS(3, int4, float4, h, half4, float4, xb_sample_floats, XB_ANY_FILTER)
#endif

XB_BUILT_IN int xb_get_image_height(xb_2d image) { return image->header.height; }
XB_BUILT_IN int xb_get_image_height(xb_3d image) { return image->header.height; }
XB_BUILT_IN int xb_get_image_depth(xb_3d image) { return image->header.depth; }
XB_BUILT_IN int2 xb_get_image_dim(xb_2d image) { return (int2)(image->header.width, image->header.height); }
XB_BUILT_IN int4 xb_get_image_dim(xb_3d image) {
    return (int4)(image->header.width, image->header.height, image->header.depth, 0);
}
