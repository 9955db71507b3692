//! Runs TensorFlow's Square through tensorflow-sys.

use std::ffi::CStr;
use std::{mem, ptr, slice};

use tensorflow_sys::*;

unsafe fn check(status: *const TF_Status) -> Result<(), String> {
    match TF_GetCode(status) {
        TF_OK => Ok(()),
        _ => Err(CStr::from_ptr(TF_Message(status)).to_string_lossy().into_owned()),
    }
}

fn main() -> Result<(), String> {
    let values = [1.5f32, -2.0, 3.0];
    unsafe {
        let status = TF_NewStatus();
        let options = TFE_NewContextOptions();
        let context = TFE_NewContext(options, status);
        check(status)?;

        let tensor = TF_AllocateTensor(TF_FLOAT, &(values.len() as i64), 1, mem::size_of_val(&values));
        ptr::copy_nonoverlapping(values.as_ptr(), TF_TensorData(tensor).cast(), values.len());
        let input = TFE_NewTensorHandle(tensor, status);
        check(status)?;

        let op = TFE_NewOp(context, c"Square".as_ptr(), status);
        check(status)?;
        TFE_OpAddInput(op, input, status);
        check(status)?;
        let (mut output, mut outputs) = (ptr::null_mut(), 1);
        TFE_Execute(op, &mut output, &mut outputs, status);
        check(status)?;
        let result = TFE_TensorHandleResolve(output, status);
        check(status)?;

        let squares: &[f32] = slice::from_raw_parts(TF_TensorData(result).cast(), values.len());
        println!("TensorFlow {}: {squares:?}", CStr::from_ptr(TF_Version()).to_string_lossy());

        TF_DeleteTensor(result);
        TFE_DeleteTensorHandle(output);
        TFE_DeleteOp(op);
        TFE_DeleteTensorHandle(input);
        TF_DeleteTensor(tensor);
        TFE_DeleteContext(context);
        TFE_DeleteContextOptions(options);
        TF_DeleteStatus(status);
    }
    Ok(())
}
