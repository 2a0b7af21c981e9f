/** The exact files that make the QNN runtime. They are Python wheels, which are zip files; their libraries need no Python. */
import { HexlingError } from '../../errors.js';

export const ONNX_RUNTIME = '1.31.1';
export const PROVIDER = '2.7.0';
export const RUNTIME_VERSION = `QNN 2.51.0, provider ${PROVIDER}, ONNX Runtime ${ONNX_RUNTIME}`;

export const LICENCE = 'onnxruntime_qnn/Qualcomm_LICENSE.pdf';

export interface Wheel {
  readonly project: string;
  readonly file: string;
  readonly size: number;
  readonly sha256: string;
}

/** Qualcomm's first, as it holds the licence. */
const WHEELS: Readonly<Record<string, readonly Wheel[]>> = {
  arm64: [
    {
      project: 'onnxruntime-qnn',
      file: `onnxruntime_qnn-${PROVIDER}-cp311-cp311-manylinux_2_34_aarch64.whl`,
      size: 86_663_272,
      sha256: 'ad08bbfebd7c07ffe83995418303215f46cb25a89e12676f47ee20c32002eaad',
    },
    {
      project: 'onnxruntime',
      file: `onnxruntime-${ONNX_RUNTIME}-cp311-cp311-manylinux_2_28_aarch64.whl`,
      size: 21_413_526,
      sha256: 'da05378364c44d4407e463982d2bf8d5e4cfea873283757e48beeb41df97b7f3',
    },
  ],
  x64: [
    {
      project: 'onnxruntime-qnn',
      file: `onnxruntime_qnn-${PROVIDER}-cp311-cp311-manylinux_2_35_x86_64.whl`,
      size: 98_578_793,
      sha256: 'c56c01562b8534fe8980cfea4601408d950c065f8251fb862ce82101c52c9849',
    },
    {
      project: 'onnxruntime',
      file: `onnxruntime-${ONNX_RUNTIME}-cp311-cp311-manylinux_2_28_x86_64.whl`,
      size: 23_753_652,
      sha256: '5752bd508126ae7c49894d3b9d2e83f0c3d487319246d04c444b393308d7ad7f',
    },
  ],
};

export function wheelsFor(architecture: string): readonly Wheel[] {
  if (process.platform === 'linux' && Object.hasOwn(WHEELS, architecture)) return WHEELS[architecture];
  const machine = `${process.platform} on ${architecture}`;
  throw new HexlingError('unavailable', `QNN is for Linux on arm64 and x64, not ${machine}; use another back end`);
}

/** Libraries for Python, the GPU and Qualcomm's tools stay in the wheel. Every notice is kept. */
export function isWanted(entry: string): boolean {
  const unused = /pybind|Genie|QnnGpu|QnnIr|QnnSaver|NetRun/;
  return (
    /^onnxruntime(_qnn(\.libs)?|\/capi)?\/(lib[^/]+\.so[.\d]*|[^/]*(LICENSE|Notices|Privacy)[^/]*)$/.test(entry) &&
    !unused.test(entry)
  );
}
