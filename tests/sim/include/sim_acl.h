/* What a C or C++ test program needs to call the simulated CANN. Handles are plain pointers and
 * enumerations plain integers. Every int result is a status, with 0 for success.
 *
 *   cc test.c -I"$NPUSAN_SIM_INCLUDE" -L"$NPUSAN_SIM_LIB" -lopapi -lnnopbase -lascendcl -lruntime
 */
#ifndef SIM_ACL_H
#define SIM_ACL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Ends the program unless the call gives that status. */
#define EXPECT(status, call)                                                                       \
    do {                                                                                           \
        long long got_ = (call);                                                                   \
        if (got_ != (status)) {                                                                    \
            fprintf(stderr, "%s:%d: %s gave %lld\n", __FILE__, __LINE__, #call, got_);             \
            exit(1);                                                                               \
        }                                                                                          \
    } while (0)
#define CHECK(call) EXPECT(0, call)

typedef void *aclrtContext, *aclrtStream, *aclrtEvent, *aclrtNotify, *aclmdlRI, *aclrtTaskGrp;
typedef struct aclTensor aclTensor;
typedef struct aclTensorList aclTensorList;
typedef struct aclScalar aclScalar;
typedef struct aclIntArray aclIntArray;
typedef struct aclOpExecutor aclOpExecutor;
typedef struct aclTensorDesc aclTensorDesc;
typedef struct aclDataBuffer aclDataBuffer;
typedef struct aclmdlDataset aclmdlDataset;

enum { ACL_FLOAT = 0, ACL_FLOAT16 = 1, ACL_INT32 = 3, ACL_INT64 = 9, ACL_BOOL = 12, ACL_BF16 = 27 };
enum { ACL_FORMAT_ND = 2, ACL_FORMAT_FRACTAL_NZ = 29 };
enum { ACL_MEM_MALLOC_HUGE_FIRST };
enum {
    ACL_MEMCPY_HOST_TO_HOST,
    ACL_MEMCPY_HOST_TO_DEVICE,
    ACL_MEMCPY_DEVICE_TO_HOST,
    ACL_MEMCPY_DEVICE_TO_DEVICE,
    ACL_MEMCPY_DEFAULT
};
enum { ACL_EVENT_SYNC = 0x1, ACL_EVENT_TIME_LINE = 0x8, ACL_EVENT_EXTERNAL = 0x20 };
enum { ACL_STREAM_PERSISTENT = 0x4, ACL_STREAM_CPU_SCHEDULE = 0x10 };
enum { ACL_STREAM_DEVICE_USE_ONLY = 0x20 };
enum { ACL_STREAM_WAIT_VALUE_GEQ, ACL_STREAM_WAIT_VALUE_EQ };
enum { ACL_CALLBACK_NO_BLOCK, ACL_CALLBACK_BLOCK };
enum {
    ACL_MODEL_RI_CAPTURE_MODE_GLOBAL,
    ACL_MODEL_RI_CAPTURE_MODE_THREAD_LOCAL,
    ACL_MODEL_RI_CAPTURE_MODE_RELAXED
};

/* The simulator's knobs (docs/internals/simulator.md). In libruntime, but for the hook in libnnopbase. */
int sim_set_mode(const char *mode);
void sim_set_delay(const char *name_or_null, uint32_t micros);
int sim_set_stream_delay(aclrtStream stream, uint32_t micros);
void sim_set_host_delay(const char *name, uint32_t micros);
void sim_set_fault(const char *name);
void sim_set_memory(uint32_t megabytes);
void sim_set_workspace(uint32_t bytes);
void sim_set_kernel(const char *name, int (*body)(const void *args, size_t size));
void sim_set_call_hook(void (*hook)(const char *name));
void sim_set_run_hook(void (*hook)(void));

/* libascendcl: devices and contexts */
int aclInit(const char *config);
int aclFinalize(void);
int aclrtGetDeviceCount(uint32_t *count);
int aclrtSetDevice(int32_t device);
int aclrtGetDevice(int32_t *device);
int aclrtResetDevice(int32_t device);
int aclrtResetDeviceForce(int32_t device);
int aclrtCreateContext(aclrtContext *context, int32_t device);
int aclrtDestroyContext(aclrtContext context);
int aclrtSetCurrentContext(aclrtContext context);
int aclrtGetCurrentContext(aclrtContext *context);
int aclrtCtxGetCurrentDefaultStream(aclrtStream *stream);
int aclrtSynchronizeDevice(void);
int aclrtSynchronizeDeviceWithTimeout(int32_t millis);

/* Memory */
int aclrtMalloc(void **pointer, size_t size, int policy);
int aclrtMallocAlign32(void **pointer, size_t size, int policy);
int aclrtMallocCached(void **pointer, size_t size, int policy);
int aclrtMallocWithCfg(void **pointer, size_t size, int policy, void *config);
int aclrtFree(void *pointer);
int aclrtFreeWithDevSync(void *pointer);
int aclrtMallocHost(void **pointer, size_t size);
int aclrtMallocHostWithCfg(void **pointer, uint64_t size, void *config);
int aclrtFreeHost(void *pointer);
int aclrtFreeHostWithDevSync(void *pointer);
int aclrtHostRegister(void *pointer, uint64_t size, int kind, void **on_device);
int aclrtHostUnregister(void *pointer);
int aclrtReserveMemAddress(void **pointer, size_t size, size_t align, void *hint, uint64_t flags);
int aclrtReleaseMemAddress(void *pointer);
int aclrtMallocPhysical(void **handle, size_t size, const void *properties, uint64_t flags);
int aclrtFreePhysical(void *handle);
int aclrtMapMem(void *pointer, size_t size, size_t offset, void *handle, uint64_t flags);
int aclrtUnmapMem(void *pointer);
int aclrtMemPoolCreate(void **pool, const void *properties);
int aclrtMemPoolDestroy(void *pool);
int aclrtMemPoolMallocAsync(void **pointer, size_t size, void *pool, aclrtStream stream);
int aclrtMemPoolFreeAsync(void *pointer, aclrtStream stream);
int aclrtGetMemInfo(int kind, size_t *free_bytes, size_t *total_bytes);

/* Copies and memsets */
int aclrtMemcpy(void *to, size_t room, const void *from, size_t size, int kind);
int aclrtMemcpyAsync(void *to, size_t room, const void *from, size_t size, int kind, aclrtStream);
int aclrtMemcpyAsyncWithCondition(void *to, size_t room, const void *from, size_t size, int kind,
                                  aclrtStream);
int aclrtMemcpy2d(void *to, size_t to_pitch, const void *from, size_t from_pitch, size_t width,
                  size_t height, int kind);
int aclrtMemcpy2dAsync(void *to, size_t to_pitch, const void *from, size_t from_pitch, size_t width,
                       size_t height, int kind, aclrtStream);
typedef struct {
    struct {
        uint32_t id, type;
    } to, from;
    uint8_t reserved[16];
} aclrtMemcpyBatchAttr;
int aclrtMemcpyBatch(void **to, size_t *rooms, void **from, size_t *sizes, size_t count,
                     void *attrs, size_t *attr_indices, size_t attr_count, size_t *failed);
int aclrtMemcpyBatchAsync(void **to, size_t *rooms, void **from, size_t *sizes, size_t count,
                          void *attrs, size_t *attr_indices, size_t attr_count, size_t *failed,
                          aclrtStream);
int aclrtMemcpyBatchAsyncV2(void **to, size_t *rooms, void **from, size_t *sizes, size_t count,
                            void *attrs, size_t *attr_indices, size_t attr_count, aclrtStream);
int aclrtMemset(void *to, size_t room, int32_t value, size_t size);
int aclrtMemsetAsync(void *to, size_t room, int32_t value, size_t size, aclrtStream);
int aclrtMemsetD32(void *to, size_t room, uint32_t value, size_t words);
int aclrtMemsetD32Async(void *to, size_t room, uint32_t value, size_t words, aclrtStream);
enum { ACL_RT_MEMCPY_SDMA_AUTOMATIC_SUM = 10 };
int aclrtReduceAsync(void *to, const void *from, uint64_t size, int kind, int dtype, aclrtStream,
                     void *reserved);
int aclrtGetOverflowStatus(void *to, size_t size, aclrtStream);

/* Streams, events and notifies */
int aclrtRegStreamStateCallback(const char *name, void (*)(aclrtStream, int state, void *), void *);
int aclrtCreateStream(aclrtStream *stream);
int aclrtCreateStreamWithConfig(aclrtStream *stream, uint32_t priority, uint32_t flags);
int aclrtDestroyStream(aclrtStream);
int aclrtDestroyStreamForce(aclrtStream);
int aclrtStreamAbort(aclrtStream);
int aclrtSetStreamFailureMode(aclrtStream, uint64_t stop_on_failure);
int aclrtSynchronizeStream(aclrtStream);
int aclrtSynchronizeStreamWithTimeout(aclrtStream, int32_t millis);
int aclrtStreamQuery(aclrtStream, int *status); /* 0 is done */
int aclrtCreateEvent(aclrtEvent *event);
int aclrtCreateEventWithFlag(aclrtEvent *event, uint32_t flags);
int aclrtCreateEventExWithFlag(aclrtEvent *event, uint32_t flags);
int aclrtIpcGetEventHandle(aclrtEvent, char key[64]);
int aclrtDestroyEvent(aclrtEvent);
int aclrtRecordEvent(aclrtEvent, aclrtStream);
int aclrtRecordEventWithFlag(aclrtEvent, aclrtStream, uint32_t external);
int aclrtResetEvent(aclrtEvent, aclrtStream);
int aclrtStreamWaitEvent(aclrtStream, aclrtEvent);
int aclrtStreamWaitEventWithTimeout(aclrtStream, aclrtEvent, int32_t seconds);
int aclrtStreamWaitEventWithFlag(aclrtStream, aclrtEvent, uint32_t seconds, uint32_t external);
int aclrtSynchronizeEvent(aclrtEvent);
int aclrtSynchronizeEventWithTimeout(aclrtEvent, int32_t millis);
int aclrtQueryEventStatus(aclrtEvent, int *status);     /* 1 is done */
int aclrtQueryEvent(aclrtEvent, int *status);           /* 0 is done */
int aclrtQueryEventWaitStatus(aclrtEvent, int *status); /* 0: its waits have passed */
int aclrtEventElapsedTime(float *millis, aclrtEvent start, aclrtEvent end);
int aclrtEventGetTimestamp(aclrtEvent, uint64_t *micros);
int aclrtCreateNotify(aclrtNotify *notify, uint64_t flags);
int aclrtDestroyNotify(aclrtNotify);
int aclrtRecordNotify(aclrtNotify, aclrtStream);
int aclrtWaitAndResetNotify(aclrtNotify, aclrtStream, uint32_t seconds);
int aclrtValueWrite(void *address, uint64_t value, uint32_t flag, aclrtStream);
int aclrtValueWait(void *address, uint64_t value, uint32_t test, aclrtStream);

/* Host functions. A thread's id is its pthread_t. */
int aclrtLaunchHostFunc(aclrtStream, void (*function)(void *), void *argument);
int aclrtLaunchCallback(void (*function)(void *), void *argument, int blocks, aclrtStream);
int aclrtSubscribeReport(uint64_t thread, aclrtStream);
int aclrtUnSubscribeReport(uint64_t thread, aclrtStream);
int aclrtProcessReport(int32_t millis);

/* Graphs */
int aclmdlRICaptureBegin(aclrtStream, int mode);
int aclmdlRICaptureEnd(aclrtStream, aclmdlRI *model);
int aclmdlRICaptureGetInfo(aclrtStream, int *status, aclmdlRI *model);
int aclmdlRICaptureThreadExchangeMode(int *mode);
int aclmdlRIExecuteAsync(aclmdlRI, aclrtStream);
int aclmdlRIExecute(aclmdlRI, int32_t millis);
int aclmdlRIDestroy(aclmdlRI);
int aclmdlRICaptureTaskGrpBegin(aclrtStream);
int aclmdlRICaptureTaskGrpEnd(aclrtStream, aclrtTaskGrp *group);
int aclmdlRICaptureTaskUpdateBegin(aclrtStream, aclrtTaskGrp);
int aclmdlRICaptureTaskUpdateEnd(aclrtStream);
int aclmdlRIBuildBegin(aclmdlRI *model, uint32_t flag);
int aclmdlRIBindStream(aclmdlRI, aclrtStream, uint32_t flag);
int aclmdlRIBuildEnd(aclmdlRI, void *reserved);

/* What GE and HCCL call in libruntime */
int rtMalloc(void **pointer, uint64_t size, uint32_t kind, uint16_t module);
int rtMallocCached(void **pointer, uint64_t size, uint32_t kind, uint16_t module);
int rtsMalloc(void **pointer, uint64_t size, int policy, int advice, void *config);
int rtFree(void *pointer);
int rtMemcpyAsync(void *to, uint64_t room, const void *from, uint64_t size, int kind, aclrtStream);
int rtMemcpy(void *to, uint64_t room, const void *from, uint64_t size, int kind);
int rtMemset(void *to, uint64_t room, uint32_t value, uint64_t size);
int rtMemsetAsync(void *to, uint64_t room, uint32_t value, uint64_t size, aclrtStream);
int rtGetDeviceSatStatus(void *to, uint64_t size, aclrtStream);
int rtEventCreateWithFlag(aclrtEvent *event, uint32_t flags);
int rtEventRecord(aclrtEvent, aclrtStream);
int rtEventSynchronize(aclrtEvent);
int rtStreamWaitEvent(aclrtStream, aclrtEvent);
int rtsEventWait(aclrtStream, aclrtEvent, uint32_t seconds);
int rtStreamSynchronizeWithTimeout(aclrtStream, int32_t millis);
int rtStreamQuery(aclrtStream);
int rtStreamAddToModel(aclrtStream, aclmdlRI);
int rtModelCreate(aclmdlRI *model, uint32_t flag);
int rtModelBindStream(aclmdlRI, aclrtStream, uint32_t flag);
int rtModelLoadComplete(aclmdlRI);
int rtModelExecute(aclmdlRI, aclrtStream, uint32_t flag);

/* Raw kernels, through libascendcl */
int aclrtBinaryLoadFromData(const void *data, size_t size, const void *options, void **binary);
int aclrtBinaryLoadFromFile(const char *path, void *options, void **binary);
int aclrtBinaryUnLoad(void *binary);
int aclrtBinaryGetFunction(void *binary, const char *name, void **function);
int aclrtBinaryGetFunctionByEntry(void *binary, uint64_t key, void **function);
int aclrtGetHardwareSyncAddr(void **address);
int aclrtKernelArgsInit(void *function, void **block);
int aclrtKernelArgsAppend(void *block, void *value, size_t size, void **parameter);
int aclrtKernelArgsFinalize(void *block);
int aclrtLaunchKernel(void *function, uint32_t blocks, const void *args, size_t size, aclrtStream);
int aclrtLaunchKernelV2(void *function, uint32_t blocks, const void *device_args, size_t size,
                        void *config, aclrtStream);
int aclrtLaunchKernelWithConfig(void *function, uint32_t blocks, aclrtStream, void *config,
                                void *block, void *reserved);
int aclrtLaunchKernelWithHostArgs(void *function, uint32_t blocks, aclrtStream, void *config,
                                  void *args, size_t size, void *placeholders, size_t count);
int aclrtLaunchKernelWithArgsArray(void *function, uint32_t blocks, aclrtStream, void *config,
                                   void **args);
typedef struct {
    uint32_t x, y, z;
} dim3;
int aclrtLaunchSIMTKernelWithHostArgs(void *function, dim3 grid, dim3 block, size_t room,
                                      aclrtStream, void *config, void *args, size_t size,
                                      void *placeholders, size_t count);
int aclrtLaunchSIMTKernelWithArgsArray(void *function, dim3 grid, dim3 block, size_t room,
                                       aclrtStream, void *config, void **args);

/* Raw kernels, through libruntime */
typedef struct {
    uint32_t magic, version;
    const void *data;
    uint64_t length;
} rtDevBinary_t;
typedef struct {
    void *args, *hostInputInfoPtr;
    uint32_t argsSize, tilingAddrOffset, tilingDataOffset;
    uint16_t hostInputInfoNum;
    uint8_t hasTiling, isNoNeedH2DCopy, reserved[4];
} rtArgsEx_t;
typedef struct {
    void *args, *tables[2];
    uint32_t argsSize, rest[5];
} rtAicpuArgsEx_t;
int rtDevBinaryRegister(const rtDevBinary_t *, void **binary);
int rtRegisterAllKernel(const rtDevBinary_t *, void **binary);
int rtFunctionRegister(void *binary, const void *stub, const char *name, const void *info,
                       uint32_t mode);
int rtsFuncGetByName(void *binary, const char *name, void **function);
int rtGetC2cCtrlAddr(uint64_t *address, uint32_t *size);
int rtKernelLaunch(const void *stub, uint32_t blocks, void *args, uint32_t size, void *shared,
                   aclrtStream);
int rtKernelLaunchWithFlag(const void *stub, uint32_t blocks, rtArgsEx_t *, void *shared,
                           aclrtStream, uint32_t flags);
int rtKernelLaunchWithFlagV2(const void *stub, uint32_t blocks, rtArgsEx_t *, void *shared,
                             aclrtStream, uint32_t flags, const void *config);
int rtVectorCoreKernelLaunch(const void *stub, uint32_t blocks, rtArgsEx_t *, void *shared,
                             aclrtStream, uint32_t flags, const void *config);
int rtKernelLaunchWithHandle(void *binary, uint64_t key, uint32_t blocks, rtArgsEx_t *,
                             void *shared, aclrtStream, const void *info);
int rtKernelLaunchWithHandleV2(void *binary, uint64_t key, uint32_t blocks, rtArgsEx_t *,
                               void *shared, aclrtStream, const void *config);
int rtVectorCoreKernelLaunchWithHandle(void *binary, uint64_t key, uint32_t blocks, rtArgsEx_t *,
                                       void *shared, aclrtStream, const void *config);
int rtLaunchKernelByFuncHandleV3(void *function, uint32_t blocks, const rtArgsEx_t *, aclrtStream,
                                 const void *config);
int rtsLaunchKernelWithConfig(void *function, uint32_t blocks, aclrtStream, void *config,
                              void *block, void *reserved);
int rtsLaunchKernelWithHostArgs(void *function, uint32_t blocks, aclrtStream, void *config,
                                void *args, uint32_t size, void *placeholders, uint32_t count);
int rtsLaunchKernelWithDevArgs(void *function, uint32_t blocks, aclrtStream, void *config,
                               const void *args, uint32_t size, void *reserved);
int rtAicpuKernelLaunchExWithArgs(uint32_t kind, const char *name, uint32_t blocks,
                                  const rtAicpuArgsEx_t *, void *shared, aclrtStream,
                                  uint32_t flags);

/* libnnopbase */
aclTensor *aclCreateTensor(const int64_t *shape, uint64_t rank, int dtype, const int64_t *strides,
                           int64_t offset, int format, const int64_t *storage_shape,
                           uint64_t storage_rank, void *data);
aclScalar *aclCreateScalar(void *value, int dtype);
aclIntArray *aclCreateIntArray(const int64_t *values, uint64_t count);
aclTensorList *aclCreateTensorList(aclTensor *const *members, uint64_t count);
int aclDestroyTensor(const aclTensor *);
int aclDestroyScalar(const aclScalar *);
int aclDestroyIntArray(const aclIntArray *);
int aclDestroyTensorList(const aclTensorList *); /* and its members */
int aclSetAclOpExecutorRepeatable(aclOpExecutor *);
int aclDestroyAclOpExecutor(aclOpExecutor *);
int aclSetRawTensorAddr(aclTensor *, void *address);
int aclSetTensorAddr(aclOpExecutor *, size_t index, aclTensor *, void *address);
int aclSetInputTensorAddr(aclOpExecutor *, size_t index, aclTensor *, void *address);
int aclSetOutputTensorAddr(aclOpExecutor *, size_t index, aclTensor *, void *address);
int aclSetDynamicTensorAddr(aclOpExecutor *, size_t index, size_t member, aclTensorList *, void *);
int aclSetDynamicInputTensorAddr(aclOpExecutor *, size_t index, size_t member, aclTensorList *,
                                 void *address);
int aclSetDynamicOutputTensorAddr(aclOpExecutor *, size_t index, size_t member, aclTensorList *,
                                  void *address);

/* Declares both phases of an operator, given the parameters that come before its two results. */
#define ACLNN_OPERATOR(name, ...)                                                                  \
    int name##GetWorkspaceSize(__VA_ARGS__, uint64_t *size, aclOpExecutor **executor);             \
    int name(void *workspace, uint64_t size, aclOpExecutor *executor, aclrtStream stream)

/* libopapi: hand-written */
ACLNN_OPERATOR(aclnnAdd, const aclTensor *, const aclTensor *, const aclScalar *, aclTensor *);
ACLNN_OPERATOR(aclnnAdds, const aclTensor *, const aclScalar *, const aclScalar *, aclTensor *);
ACLNN_OPERATOR(aclnnMul, const aclTensor *, const aclTensor *, aclTensor *);
ACLNN_OPERATOR(aclnnInplaceAdds, const aclTensor *, const aclScalar *, const aclScalar *);
ACLNN_OPERATOR(aclnnInplaceMuls, aclTensor *, const aclScalar *);
ACLNN_OPERATOR(aclnnInplaceFillScalar, aclTensor *, const aclScalar *);
ACLNN_OPERATOR(aclnnInplaceCopy, aclTensor *, const aclTensor *);
ACLNN_OPERATOR(aclnnMatmul, const aclTensor *, const aclTensor *, aclTensor *, int8_t);
ACLNN_OPERATOR(aclnnCat, const aclTensorList *, int64_t, aclTensor *);
/* libopapi: generated */
ACLNN_OPERATOR(aclnnForeachNeg, const aclTensorList *, const aclTensorList *);
ACLNN_OPERATOR(aclnnRmsNorm, const aclTensor *x, const aclTensor *gamma, double epsilon,
               const aclTensor *y, const aclTensor *rstd);
/* libcust_opapi: out = x + y, and outs[i] = xs[i] * factor */
ACLNN_OPERATOR(aclnnAddCustom, const aclTensor *x, const aclTensor *y, const aclTensor *out);
ACLNN_OPERATOR(aclnnScaleListCustom, const aclTensorList *xs, double factor,
               const aclTensorList *outs);

/* Old-style operators (libacl_op_compiler) and offline models */
aclTensorDesc *aclCreateTensorDesc(int dtype, int rank, const int64_t *shape, int format);
void aclDestroyTensorDesc(const aclTensorDesc *);
aclDataBuffer *aclCreateDataBuffer(void *data, size_t size);
int aclUpdateDataBuffer(aclDataBuffer *, void *data, size_t size);
int aclDestroyDataBuffer(const aclDataBuffer *);
typedef int aclopExecuteFunction(const char *name, int inputs, aclTensorDesc **, aclDataBuffer **,
                                 int outputs, aclTensorDesc **, aclDataBuffer **, void *attributes,
                                 int engine, int flag, const char *path, aclrtStream);
aclopExecuteFunction aclopCompileAndExecute, aclopCompileAndExecuteV2;
int aclmdlLoadFromFile(const char *path, uint32_t *model);
int aclmdlUnload(uint32_t model);
aclmdlDataset *aclmdlCreateDataset(void);
int aclmdlAddDatasetBuffer(aclmdlDataset *, aclDataBuffer *);
int aclmdlDestroyDataset(const aclmdlDataset *);
int aclmdlExecuteAsync(uint32_t model, const aclmdlDataset *in, aclmdlDataset *out, aclrtStream);

/* libhccl. Counts are in elements. */
typedef void *HcclComm;
typedef struct {
    char internal[4108];
} HcclRootInfo;
typedef struct {
    int receives;
    void *buffer;
    uint64_t count;
    int dtype;
    uint32_t peer;
} HcclSendRecvItem;
enum { HCCL_DATA_TYPE_INT32 = 2, HCCL_DATA_TYPE_FP16 = 3, HCCL_DATA_TYPE_FP32 = 4 };
enum { HCCL_REDUCE_SUM };
int HcclGetRootInfo(HcclRootInfo *);
int HcclCommInitRootInfo(uint32_t ranks, const HcclRootInfo *, uint32_t rank, HcclComm *comm);
int HcclCommDestroy(HcclComm);
int HcclGetRankSize(HcclComm, uint32_t *ranks);
int HcclAllReduce(void *send, void *recv, uint64_t count, int dtype, int op, HcclComm, aclrtStream);
int HcclReduce(void *send, void *recv, uint64_t count, int dtype, int op, uint32_t root, HcclComm,
               aclrtStream);
int HcclBroadcast(void *buffer, uint64_t count, int dtype, uint32_t root, HcclComm, aclrtStream);
int HcclAllGather(void *send, void *recv, uint64_t count, int dtype, HcclComm, aclrtStream);
int HcclReduceScatter(void *send, void *recv, uint64_t count, int dtype, int op, HcclComm,
                      aclrtStream);
int HcclScatter(void *send, void *recv, uint64_t count, int dtype, uint32_t root, HcclComm,
                aclrtStream);
int HcclSend(void *buffer, uint64_t count, int dtype, uint32_t peer, HcclComm, aclrtStream);
int HcclRecv(void *buffer, uint64_t count, int dtype, uint32_t peer, HcclComm, aclrtStream);
int HcclBatchSendRecv(HcclSendRecvItem *items, uint32_t count, HcclComm, aclrtStream);
typedef struct {
    void *local, *remote;
    uint64_t count;
    int dtype;
} HcclOneSideOpDesc;
int HcclBatchPut(HcclComm, uint32_t peer, HcclOneSideOpDesc *items, uint32_t count, aclrtStream);
int HcclBatchGet(HcclComm, uint32_t peer, HcclOneSideOpDesc *items, uint32_t count, aclrtStream);
int HcclAlltoAll(const void *send, uint64_t send_count, int send_dtype, void *recv,
                 uint64_t recv_count, int recv_dtype, HcclComm, aclrtStream);
int HcclAlltoAllV(const void *send, const uint64_t *send_counts, const uint64_t *send_offsets,
                  int send_dtype, void *recv, const uint64_t *recv_counts,
                  const uint64_t *recv_offsets, int recv_dtype, HcclComm, aclrtStream);
int HcclAlltoAllVC(const void *send, const uint64_t *count_matrix, int send_dtype, void *recv,
                   int recv_dtype, HcclComm, aclrtStream);
int HcclAllGatherV(void *send, uint64_t count, void *recv, const uint64_t *counts,
                   const uint64_t *offsets, int dtype, HcclComm, aclrtStream);
int HcclReduceScatterV(void *send, const uint64_t *counts, const uint64_t *offsets, void *recv,
                       uint64_t count, int dtype, int op, HcclComm, aclrtStream);

/* libatb's C++ functions, bound to their symbols. A method takes its object first. */
typedef struct {
    int dtype, format;
    int64_t shape[8];
    uint64_t rank;
    void *deviceData, *hostData;
    uint64_t dataSize;
} atbTensor;
typedef struct {
    size_t capacity, size;
    atbTensor storage[65], *heap;
} atbTensors;
typedef struct {
    atbTensors in, out;
} atbVariantPack;
typedef struct {
    int elewiseType, rest[15];
} atbElewiseParam;
enum { ATB_ELEWISE_ADD = 8, ATB_ELEWISE_MUL = 9 };
enum { ATB_EXECUTE_NORMAL, ATB_EXECUTE_PRELAUNCH, ATB_EXECUTE_LAUNCH };
int atbCreateContext(void **context) __asm__("_ZN3atb13CreateContextEPPNS_7ContextE");
int atbDestroyContext(void *context) __asm__("_ZN3atb14DestroyContextEPNS_7ContextE");
int atbSetExecuteStream(void *context,
                        aclrtStream) __asm__("_ZN3atb11ContextBase16SetExecuteStreamEPv");
/* `vector` is a std::vector: pointers to the first stream and past the last. */
int atbSetExecuteStreams(void *context, aclrtStream *const vector[2]) __asm__(
    "_ZN3atb11ContextBase17SetExecuteStreamsERKSt6vectorIPvSaIS2_EE");
int atbSetExecuteType(void *context,
                      int type) __asm__("_ZN3atb11ContextBase14SetExecuteTypeENS_11ExecuteTypeE");
int atbCreateElewise(const atbElewiseParam *, void **operation) __asm__(
    "_ZN3atb15CreateOperationINS_5infer12ElewiseParamEEEiRKT_PPNS_9OperationE");
int atbDestroyOperation(void *operation) __asm__("_ZN3atb16DestroyOperationEPNS_9OperationE");
int atbSetExecuteStreamId(void *operation,
                          uint32_t index) __asm__("_ZN3atb18SetExecuteStreamIdEPNS_9OperationEj");
int atbSetup(void *operation, const atbVariantPack *, uint64_t *size, void *context) __asm__(
    "_ZN3atb13OperationBase5SetupERKNS_11VariantPackERmPNS_7ContextE");
int atbExecute(void *operation, const atbVariantPack *, void *workspace, uint64_t size,
               void *context) __asm__(
    "_ZN3atb13OperationBase7ExecuteERKNS_11VariantPackEPhmPNS_7ContextE");

/* libms_tools_ext */
void mstxMarkA(const char *message, aclrtStream);
uint64_t mstxRangeStartA(const char *message, aclrtStream);
void mstxRangeEnd(uint64_t range);
void *mstxDomainCreateA(const char *name);
void mstxDomainDestroy(void *domain);
void mstxDomainMarkA(void *domain, const char *message, aclrtStream);
uint64_t mstxDomainRangeStartA(void *domain, const char *message, aclrtStream);
void mstxDomainRangeEnd(void *domain, uint64_t range);

#ifdef __cplusplus
}
#endif
#endif
