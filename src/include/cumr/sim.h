/* Controls for the simulator. Those that return a status fail with NOT_SUPPORTED on the CUDA back
 * end; none of them chooses the back end. */
#ifndef CUMR_SIM_H
#define CUMR_SIM_H

#include <cumr/device.h>

typedef struct cumr_sim_options {
    size_t struct_size;
    size_t memory; /* bytes on each device; 80 GiB at the start */
    int devices;   /* 1 to 16; 1 at the start */
} cumr_sim_options;

/* May be called at any time. A field left at 0 keeps its value. */
CUMR_API cumr_status cumr_sim_configure(const cumr_sim_options *options);

/* Holds back the work queued on a stream from now on, as a long kernel would. A host that waits
 * for it blocks until the resume; if no other thread exists or none resumes it within two seconds,
 * the simulator resumes the stream and counts a stall. device says whose default stream NULL is. */
CUMR_API cumr_status cumr_sim_hold(int device, cumr_cuda_stream stream);
CUMR_API cumr_status cumr_sim_resume(int device, cumr_cuda_stream stream);
CUMR_API size_t cumr_sim_stalls(void);

/* Makes the nth driver call from now fail, once, with CUDA_ERROR_UNKNOWN. 0 cancels. */
CUMR_API cumr_status cumr_sim_fail_call(size_t n);

/* Acts as a device-side assert: for the rest of the process, every driver call that needs a device
 * to work fails with CUDA_ERROR_ASSERT. */
CUMR_API cumr_status cumr_sim_fail_device(void);

/* How many silent corruptions the simulator has reported: use after free, reuse or unmap with work
 * pending, use of a destroyed stream. */
CUMR_API size_t cumr_sim_violations(void);

#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
CUMR_PER_THREAD_VARIANT(cumr_status, cumr_sim_hold, (int device, cumr_cuda_stream stream),
                        (device, stream))
#define cumr_sim_hold cumr_sim_hold_ptsz
CUMR_PER_THREAD_VARIANT(cumr_status, cumr_sim_resume, (int device, cumr_cuda_stream stream),
                        (device, stream))
#define cumr_sim_resume cumr_sim_resume_ptsz
#endif

#endif
